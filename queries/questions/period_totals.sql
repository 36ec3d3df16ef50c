SELECT count(DISTINCT run_id) AS runs, count(DISTINCT actor) - count(DISTINCT run_id) AS sessions,
       count(DISTINCT destination) AS hosts, coalesce(sum(requests), 0) AS requests,
       coalesce(sum(denied), 0) AS denied, coalesce(sum(CAST(bytes_out AS DOUBLE)), CASE WHEN sum(denied) = nullif(sum(requests), 0) THEN 0.0 END) AS bytes_out
FROM counted_traffic
