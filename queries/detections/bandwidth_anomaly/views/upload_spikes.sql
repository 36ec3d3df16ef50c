/*
about = "The uploads that are far above their peers', each with its severity."
materialize = true
*/
WITH
sized AS (
    SELECT *,
           CASE WHEN peers >= $peers THEN
                    CASE WHEN times_p99 > $factor OR (times_p99 > $steady_factor AND z > $z) THEN 'high' END
                -- A few peers say little about the tail, so the thresholds are higher.
                WHEN peers >= $few_peers THEN
                    CASE WHEN times_p99 > $few_peers_high * $factor THEN 'high' WHEN times_p99 > $few_peers_medium * $factor THEN 'medium' END
                WHEN fleet_runs >= $peers AND total <= $factor * fleet_p99 THEN NULL
                WHEN total >= $extreme_bytes THEN 'high'
                WHEN best_times_p99 > $factor * CASE WHEN best_peers >= $peers THEN 1 ELSE $few_peers_high END THEN 'high'
                WHEN best_times_p99 > $few_peers_medium * $factor THEN 'medium'
                ELSE 'low' END AS by_size
    FROM (
        -- An upload is summed with those of about its size or less, so a flood neither hides it nor accuses a small one.
        SELECT *, sum(bytes) OVER (PARTITION BY actor, layer, is_usual ORDER BY log_bytes RANGE BETWEEN UNBOUNDED PRECEDING AND $size_spread FOLLOWING) AS together
        FROM (SELECT *, ln(bytes + 1) AS log_bytes FROM fleet_baselines WHERE total >= least)
    )
    WHERE together >= least
),
-- A task's own runs may not have shown yet what the fleet's other tasks send there every day.
graded AS (
    SELECT * EXCLUDE (by_size),
           CASE WHEN fleet_times_p99 <= 1 THEN 'low'
                WHEN by_size = 'high' AND (is_rerouted OR fleet_times_p99 <= $steady_factor) THEN 'medium'
                ELSE by_size END AS severity
    FROM (
        SELECT *, CASE WHEN fleet_runs >= $established_runs AND fleet_people >= $usual_people AND run_times_p99 <= $routine_factor
                       THEN bytes / fleet_p99 END AS fleet_times_p99
        FROM sized WHERE by_size IS NOT NULL
    )
),
-- That one layer has no baseline yet is no news, where a better layer judged the same bytes.
reported AS MATERIALIZED (
    SELECT graded.*, array_position(['low', 'medium', 'high'], severity) AS weight
    FROM graded
    LEFT JOIN (SELECT actor AS sender, sum(bytes) AS judged_bytes FROM compared_uploads WHERE is_best_layer GROUP BY 1) ON sender = actor
    WHERE severity <> 'low' OR is_best_layer OR total > $layer_margin * coalesce(judged_bytes, 0)
)
-- Each layer sees the same upload. The most detailed layer reports it, and another only if it shows more bytes or a higher severity.
SELECT reported.*
FROM reported
JOIN (
    SELECT actor AS sender, layer AS seen_by,
           coalesce(sum(bytes) > $layer_margin * max(sum(bytes)) OVER better + $min_bytes OR max(weight) > max(max(weight)) OVER better, true) AS shows_more
    FROM reported GROUP BY actor, layer, layer_order
    WINDOW better AS (PARTITION BY actor ORDER BY layer_order ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
) ON sender = actor AND seen_by = layer
WHERE shows_more
