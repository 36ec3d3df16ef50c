-- The table `run_hosts`. A row with no name has the bytes that only a VMM's counters saw.
SELECT destination AS name, array_sort(array_agg(DISTINCT layer)) AS layers, sum(requests) AS requests, sum(denied) AS denied,
       coalesce(sum(CAST(bytes_out AS DOUBLE)), CASE WHEN sum(denied) = nullif(sum(requests), 0) THEN 0.0 END) AS bytes_out
FROM counted_traffic
GROUP BY 1
