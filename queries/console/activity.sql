SELECT date_bin(CAST($step AS INTERVAL), slot) AS start,
       sum(CASE WHEN kind IN ('http', 'connection') AND coalesce(layer, 'unknown') = $request_layer THEN events ELSE 0 END) AS events,
       sum(CASE WHEN kind IN ('http', 'connection') AND coalesce(layer, 'unknown') = $request_layer THEN denied ELSE 0 END) AS denied,
       sum(CAST(bytes_out AS DOUBLE)) FILTER (WHERE coalesce(layer, 'unknown') = $upload_layer) AS bytes_out
FROM activity
WHERE first_time >= $since AND first_time < $until AND kind IN ('http', 'connection', 'dns', 'counter')
GROUP BY 1
