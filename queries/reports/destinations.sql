SELECT left(coalesce(destination, '(unknown)'), 253) AS destination, sum(requests) AS requests, sum(denied) AS denied, sum(bytes_out) AS bytes_out
FROM counted_traffic
WHERE requests > 0 OR denied > 0 OR bytes_out IS NOT NULL
GROUP BY 1
ORDER BY bytes_out DESC NULLS LAST, requests DESC, destination
LIMIT 10
