SELECT left(coalesce(host, dst_ip), 253) AS destination,
       count(*) AS requests,
       count(*) FILTER (WHERE verdict = 'denied') AS denied,
       sum(bytes_out) FILTER (WHERE coalesce(layer, 'unknown') = $layer AND has_left(verdict)) AS bytes_out
FROM events
WHERE time >= $since AND time < $until AND seq >= $first_seq AND coalesce(host, dst_ip) IS NOT NULL
  AND (coalesce(layer, 'unknown') = $layer OR kind = 'http')
GROUP BY 1
ORDER BY bytes_out DESC NULLS LAST, requests DESC, destination
LIMIT 10
