SELECT coalesce(sum(requests) FILTER (WHERE outcome NOT IN ('denied', 'newly_allowed')), 0) AS requests,
       coalesce(sum(requests) FILTER (WHERE outcome IN ('blocked', 'possibly_blocked')), 0) AS blocked,
       coalesce(sum(requests) FILTER (WHERE outcome = 'possibly_blocked'), 0) AS possibly_blocked,
       coalesce(sum(requests) FILTER (WHERE outcome = 'unchecked'), 0) AS unchecked,
       coalesce(sum(requests) FILTER (WHERE outcome = 'newly_allowed'), 0) AS newly_allowed,
       (SELECT count(DISTINCT actor) FROM request_contacts WHERE $any_task OR task = $task) AS runs,
       count(DISTINCT actor) AS runs_blocked,
       count(DISTINCT host) AS hosts
FROM replayed
