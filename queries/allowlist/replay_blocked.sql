SELECT host, dst_port, method, process, run_id, CASE WHEN run_id IS NULL THEN actor END AS session, task, phase, requests,
       first_time, first_seq,
       CASE WHEN outcome = 'possibly_blocked' THEN 'its run or host is unknown' WHEN is_metadata(host) THEN 'metadata'
            ELSE coalesce(rule, 'no rule allows it') END AS reason
FROM denies RIGHT JOIN replayed ON denies.rule_id = replayed.rule_id
-- `host` is set only for the requests that the policy would stop.
WHERE host IS NOT NULL
ORDER BY host, first_time, first_seq
