-- The bytes uploaded during the chart's hours on earlier days.
SELECT date_bin(CAST($step AS INTERVAL), time) AS start, sum(bytes_out) AS bytes_out
FROM events
WHERE time >= $since AND time < $until AND is_misdated(time, received) = $all_misdated AND bytes_out IS NOT NULL
  AND coalesce(layer, 'unknown') = $layer AND has_left(verdict)
  AND (to_unixtime(time) - $start_second) % $cycle_seconds < $span_seconds
GROUP BY 1
