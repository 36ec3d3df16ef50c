-- One layer's traffic by five minutes, and what other layers add to it, at the time when that began.
SELECT date_bin(CAST($step AS INTERVAL), slot) AS start,
       sum(CASE WHEN is_request THEN events ELSE 0 END) AS events, sum(CASE WHEN is_request THEN denied ELSE 0 END) AS denied,
       sum(bytes_out) FILTER (WHERE is_upload) AS bytes_out
FROM (
    SELECT slot, events, denied, CAST(bytes_out AS DOUBLE) AS bytes_out,
           kind IN ('http', 'connection') AND coalesce(layer, 'unknown') = $request_layer AS is_request, coalesce(layer, 'unknown') = $upload_layer AS is_upload
    FROM activity
    WHERE first_time >= $since AND first_time < $until AND kind IN ('http', 'connection', 'dns', 'counter')
    UNION ALL
    SELECT first_time AS slot, events, denied, bytes_out, layer <> $request_layer AS is_request, layer <> $upload_layer AS is_upload
    FROM window_contacts
    WHERE layer <> $request_layer OR layer <> $upload_layer
)
GROUP BY 1
