SELECT host, dst_port, method, process, run_id, CASE WHEN run_id IS NULL THEN actor END AS session, task, phase, requests,
       first_time, first_seq,
       CASE WHEN outcome = 'possibly_blocked' THEN 'its run or host is unknown' WHEN is_metadata(host) THEN 'metadata'
            ELSE coalesce(rule, 'no rule allows it') END AS reason
FROM denies
RIGHT JOIN (
    SELECT outcome, actor, run_id, task, host, dst_port, method, process, phase, rule_id,
           sum(requests) AS requests, min(first_time) AS first_time, earliest(first_seq, first_time) AS first_seq
    FROM replayed
    -- `host` is set only for the requests that the policy would stop.
    WHERE host IS NOT NULL
    GROUP BY 1, 2, 3, 4, 5, 6, 7, 8, 9, 10
) AS stopped ON denies.rule_id = stopped.rule_id
ORDER BY host, first_time, first_seq
