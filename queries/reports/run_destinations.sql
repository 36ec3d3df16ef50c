-- One run's traffic to each host that it did more than look up.
SELECT destination AS host, sum(requests) AS requests, sum(bytes_out) AS bytes_out, sum(bytes_in) AS bytes_in
FROM counted_traffic
WHERE destination IS NOT NULL AND (requests > 0 OR bytes_out IS NOT NULL)
GROUP BY 1
ORDER BY bytes_out DESC NULLS LAST, requests DESC, host
