SELECT date_bin(CAST($step AS INTERVAL), time) AS start,
       count(*) FILTER (WHERE kind IN ('http', 'connection') AND coalesce(layer, 'unknown') = $request_layer) AS events,
       count(*) FILTER (WHERE kind IN ('http', 'connection') AND verdict = 'denied' AND coalesce(layer, 'unknown') = $request_layer) AS denied,
       sum(CAST(bytes_out AS DOUBLE)) FILTER (WHERE has_left(verdict) AND coalesce(layer, 'unknown') = $upload_layer) AS bytes_out
FROM events
WHERE time >= $since AND time < $until AND kind IN ('http', 'connection', 'dns', 'counter')
GROUP BY 1
