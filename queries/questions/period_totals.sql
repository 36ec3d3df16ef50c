SELECT count(DISTINCT actor) AS runs, count(DISTINCT destination) AS hosts, coalesce(sum(requests), 0) AS requests,
       coalesce(sum(denied), 0) AS denied, sum(CAST(bytes_out AS DOUBLE)) AS bytes_out
FROM counted_traffic
