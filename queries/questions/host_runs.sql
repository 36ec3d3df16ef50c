-- The runs and sessions of `host_traffic`. Those that sent most come first, and then the newest.
SELECT actor AS run, run_id IS NULL AS is_session, task, person, repo, min(first_time) AS first_seen,
       sum(requests) AS requests, sum(denied) AS denied, sum(bytes_out) AS bytes_out
FROM host_traffic
GROUP BY 1, 2, 3, 4, 5
ORDER BY bytes_out DESC NULLS LAST, first_seen DESC, run
