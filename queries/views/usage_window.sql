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
    SELECT misdated, min(time) FILTER (WHERE is_activity) AS first_time, max(time) FILTER (WHERE is_activity) AS last_time,
           -- One run's own report of loss says nothing about the others.
           max(until) FILTER (WHERE kind = 'gap' AND coalesce(layer, 'proxy') = 'proxy' AND run_id IS NULL
                                AND is_misdated(until, received) = misdated) AS gap_end
    FROM (
        SELECT time, received, kind, layer, run_id, coalesce(end_time, time) AS until,
               kind NOT IN ('gap', 'unparsed') AS is_activity, is_misdated(time, received) AS misdated
        FROM events
    )
    GROUP BY misdated, date_bin(INTERVAL '1 day', time)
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
