SELECT date_bin(CAST($step AS INTERVAL), time) AS start,
       count(*) FILTER (WHERE kind IN ('http', 'connection') AND coalesce(layer, 'unknown') = $request_layer AND has_left(verdict)) AS passed,
       count(*) FILTER (WHERE kind IN ('http', 'connection') AND verdict = 'denied') AS denied,
       sum(bytes_out) FILTER (WHERE coalesce(layer, 'unknown') = $layer AND has_left(verdict)) AS bytes_out
FROM events
WHERE time >= $since AND time < $until AND seq >= $first_seq AND is_misdated(time, received) = $all_misdated
GROUP BY 1
ORDER BY 1
