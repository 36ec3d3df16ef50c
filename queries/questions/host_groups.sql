-- The sums of `grouped`, which is `host_traffic` with a column `name`. Those that sent most come first. If all was denied, no byte passed.
SELECT name, min(first_time) AS first_seen, max(last_time) AS last_seen, first_value(actor ORDER BY first_time, actor) AS first_run,
       count(DISTINCT run_id) AS runs, count(DISTINCT actor) - count(DISTINCT run_id) AS sessions, sum(requests) AS requests, sum(denied) AS denied,
       coalesce(sum(bytes_out), CASE WHEN sum(denied) = nullif(sum(requests), 0) THEN 0.0 END) AS bytes_out,
       coalesce(sum(bytes_in), CASE WHEN sum(denied) = nullif(sum(requests), 0) THEN 0.0 END) AS bytes_in
FROM grouped
GROUP BY 1
ORDER BY bytes_out DESC NULLS LAST, requests DESC, name
