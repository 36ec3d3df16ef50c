SELECT coalesce(sum(requests) FILTER (WHERE outcome NOT IN ('denied', 'opened')), 0) AS requests,
       coalesce(sum(requests) FILTER (WHERE outcome IN ('blocked', 'doubtful')), 0) AS blocked,
       coalesce(sum(requests) FILTER (WHERE outcome = 'doubtful'), 0) AS doubtful,
       coalesce(sum(requests) FILTER (WHERE outcome = 'unchecked'), 0) AS unchecked,
       coalesce(sum(requests) FILTER (WHERE outcome = 'opened'), 0) AS opened,
       count(DISTINCT actor) AS runs,
       count(DISTINCT CASE WHEN host IS NOT NULL THEN actor END) AS broken_runs,
       count(DISTINCT host) AS hosts
FROM replayed
