-- One layer's traffic, and what other layers add to it, at the time when that began.
SELECT date_bin(CAST($step AS INTERVAL), slot) AS start,
       greatest(sum(CASE WHEN is_request THEN events - denied ELSE 0 END), 0) AS passed, sum(CASE WHEN is_request THEN denied ELSE 0 END) AS denied,
       sum(bytes_out) FILTER (WHERE is_upload) AS bytes_out
FROM (
    SELECT slot, events, denied, bytes_out,
           kind IN ('http', 'connection') AND coalesce(layer, 'unknown') = $request_layer AS is_request, coalesce(layer, 'unknown') = $layer AS is_upload
    FROM activity WHERE misdated = $all_misdated
    UNION ALL
    SELECT first_time AS slot, requests AS events, denied, bytes_out, layer <> $request_layer AS is_request, layer <> $layer AS is_upload FROM other_layers
)
GROUP BY 1
ORDER BY 1
