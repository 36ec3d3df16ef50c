/*
about = "One row: the time over which the use of the allowlist is judged. It is the 30 days up to the newest event, and since the last gap at the proxy."
materialize = true
[columns]
window_start = "When it starts."
window_end = "The newest event."
misdated = "Whether it is based on misdated events, because there are no others."
*/
WITH
days AS (
    SELECT misdated, min(first_time) AS first_time, max(last_time) AS last_time, NULL AS gap_end
    FROM activity WHERE kind NOT IN ('gap', 'unparsed') GROUP BY misdated, date_bin(INTERVAL '1 day', slot)
    UNION ALL
    SELECT is_misdated(first_time, received), NULL AS first_time, NULL AS last_time, coalesce(end_time, first_time)
    FROM loss_reports
    -- One run's own report of loss says nothing about the others.
    WHERE kind = 'gap' AND coalesce(layer, 'proxy') = 'proxy' AND NOT has_run
      AND is_misdated(coalesce(end_time, first_time), received) = is_misdated(first_time, received)
),
ended AS (SELECT *, max(last_time) OVER (PARTITION BY misdated) AS window_end FROM days)
SELECT greatest(window_end - INTERVAL '30 days', min(first_time) FILTER (WHERE last_time >= window_end - INTERVAL '30 days'),
                max(gap_end)) AS window_start,
       window_end, misdated
FROM ended
WHERE window_end IS NOT NULL
GROUP BY misdated, window_end
ORDER BY misdated
LIMIT 1
