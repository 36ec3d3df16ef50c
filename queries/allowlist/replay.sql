-- Only the requests that the policy would stop are kept apart. The others are just counted.
SELECT outcome,
       CASE WHEN stopped THEN actor END AS actor,
       CASE WHEN stopped THEN run_id END AS run_id,
       CASE WHEN stopped THEN task END AS task,
       CASE WHEN stopped THEN host END AS host,
       CASE WHEN stopped THEN dst_port END AS dst_port,
       CASE WHEN stopped THEN method END AS method,
       CASE WHEN stopped THEN process END AS process,
       CASE WHEN stopped THEN phase END AS phase,
       CASE WHEN stopped THEN rule_id END AS rule_id,
       sum(events) AS requests, min(first_time) AS first_time, earliest(first_seq, first_time) AS first_seq
FROM (
    SELECT *, NOT allowed AND has_left(verdict) AS stopped,
           CASE WHEN verdict = 'denied' THEN CASE WHEN allowed THEN 'newly_allowed' ELSE 'denied' END
                WHEN allowed THEN CASE WHEN unchecked THEN 'unchecked' ELSE 'allowed' END
                WHEN unchecked THEN 'possibly_blocked' ELSE 'blocked' END AS outcome
    FROM decided
)
GROUP BY 1, 2, 3, 4, 5, 6, 7, 8, 9, 10
