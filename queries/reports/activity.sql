SELECT date_bin(CAST($step AS INTERVAL), slot) AS start,
       sum(CASE WHEN kind IN ('http', 'connection') AND coalesce(layer, 'unknown') = $request_layer THEN events - denied ELSE 0 END) AS passed,
       sum(CASE WHEN kind IN ('http', 'connection') THEN denied ELSE 0 END) AS denied,
       sum(bytes_out) FILTER (WHERE coalesce(layer, 'unknown') = $layer) AS bytes_out
FROM activity
WHERE misdated = $all_misdated
GROUP BY 1
ORDER BY 1
