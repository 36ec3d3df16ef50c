-- The runs of `host_traffic`, or with `$sessions` its sessions. Those that sent most come first, and then the newest.
SELECT actor AS run, task, person, repo, min(first_time) AS first_seen,
       sum(requests) AS requests, sum(denied) AS denied, coalesce(sum(bytes_out), CASE WHEN sum(denied) = nullif(sum(requests), 0) THEN 0.0 END) AS bytes_out
FROM host_traffic
WHERE (run_id IS NULL) = $sessions
GROUP BY 1, 2, 3, 4
ORDER BY bytes_out DESC NULLS LAST, first_seen DESC, run
