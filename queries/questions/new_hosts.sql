-- The names that were first contacted from `$since` on. Here `counted_traffic` has only the period, and `host_hours` all of history.
SELECT hosts.*, person, task
FROM declared_runs AS runs
RIGHT JOIN (
    SELECT destination AS host, min(first_time) AS first_seen, first_value(actor ORDER BY first_time, actor) AS first_run,
           count(DISTINCT actor) AS runs, sum(requests) AS requests, sum(denied) AS denied, coalesce(sum(CAST(bytes_out AS DOUBLE)), CASE WHEN sum(denied) = nullif(sum(requests), 0) THEN 0.0 END) AS bytes_out
    FROM counted_traffic
    WHERE destination IN (SELECT host FROM host_hours GROUP BY 1 HAVING min(first_time) >= $since)
    GROUP BY 1
) AS hosts ON first_run = runs.run_id
ORDER BY bytes_out DESC NULLS LAST, requests DESC, host
