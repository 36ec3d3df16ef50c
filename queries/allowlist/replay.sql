SELECT actor, run_id, task, outcome,
       CASE WHEN stopped THEN host END AS host,
       CASE WHEN stopped THEN dst_port END AS dst_port,
       CASE WHEN stopped THEN method END AS method,
       CASE WHEN stopped THEN process END AS process,
       CASE WHEN stopped THEN phase END AS phase,
       CASE WHEN stopped THEN rule_id END AS rule_id,
       count(*) AS requests, min(time) AS first_time, earliest(seq, time) AS first_seq
FROM (
    SELECT *, NOT allowed AND has_left(verdict) AS stopped,
           CASE WHEN verdict = 'denied' THEN CASE WHEN allowed THEN 'newly_allowed' ELSE 'denied' END
                WHEN allowed THEN CASE WHEN unchecked THEN 'unchecked' ELSE 'allowed' END
                WHEN unchecked THEN 'possibly_blocked' ELSE 'blocked' END AS outcome
    FROM decisions
    WHERE time >= $since AND time < $until AND ($any_task OR task = $task)
)
GROUP BY 1, 2, 3, 4, 5, 6, 7, 8, 9, 10
