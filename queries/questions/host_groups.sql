-- The sums of `grouped`, which is `host_traffic` with a column `name`. Those that sent most come first.
SELECT name, min(first_time) AS first_seen, max(last_time) AS last_seen, first_value(actor ORDER BY first_time, actor) AS first_run,
       count(DISTINCT actor) AS runs, sum(requests) AS requests, sum(denied) AS denied, sum(bytes_out) AS bytes_out, sum(bytes_in) AS bytes_in
FROM grouped
GROUP BY 1
ORDER BY bytes_out DESC NULLS LAST, requests DESC, name
