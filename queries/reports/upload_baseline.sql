-- The bytes uploaded during the chart's hours on earlier days.
SELECT date_bin(CAST($step AS INTERVAL), slot) AS start, sum(bytes_out) AS bytes_out
FROM (
    SELECT slot, bytes_out FROM activity WHERE misdated = $all_misdated AND coalesce(layer, 'unknown') = $layer
    UNION ALL
    SELECT first_time AS slot, bytes_out FROM other_layers WHERE layer <> $layer
)
WHERE bytes_out IS NOT NULL AND (to_unixtime(slot) - $start_second) % $cycle_seconds < $span_seconds
GROUP BY 1
