-- The bytes uploaded during the chart's hours on earlier days.
SELECT date_bin(CAST($step AS INTERVAL), slot) AS start, sum(bytes_out) AS bytes_out
FROM activity
WHERE misdated = $all_misdated AND bytes_out IS NOT NULL AND coalesce(layer, 'unknown') = $layer
  AND (to_unixtime(slot) - $start_second) % $cycle_seconds < $span_seconds
GROUP BY 1
