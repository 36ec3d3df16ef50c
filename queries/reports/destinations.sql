-- Layers see the same requests, so each destination's are counted at one layer.
SELECT destination, first_value(requests ORDER BY requests = 0, layer_rank(layer)) AS requests,
       first_value(denied ORDER BY requests = 0, layer_rank(layer)) AS denied, sum(bytes_out) FILTER (WHERE layer = $layer) AS bytes_out
FROM (
    SELECT left(coalesce(host, dst_ip), 253) AS destination, coalesce(layer, 'unknown') AS layer,
           sum(CASE WHEN kind <> 'counter' THEN events ELSE 0 END) AS requests, sum(CASE WHEN verdict = 'denied' THEN events ELSE 0 END) AS denied,
           sum(bytes_out) FILTER (WHERE has_left(verdict)) AS bytes_out
    FROM contacts
    WHERE coalesce(host, dst_ip) IS NOT NULL
      AND (kind = 'http' OR (kind IN ('connection', 'counter') AND coalesce(layer, 'unknown') = $layer))
    GROUP BY 1, 2
)
GROUP BY 1
ORDER BY bytes_out DESC NULLS LAST, requests DESC, destination
LIMIT 10
