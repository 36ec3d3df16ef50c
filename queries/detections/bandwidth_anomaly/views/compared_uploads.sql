/*
about = "The uploads that are large enough to matter, each with its peers' figures. What a run sends to destinations that its task seldom uses is compared, in `total`, with what its peers send to such."
materialize = true
*/
WITH
-- In a task's first runs every destination is new, so those do not vote.
unusual_totals AS MATERIALIZED (
    SELECT layers.actor, layers.layer, layer_order, coalesce(bytes, 0) AS bytes,
           baseline(coalesce(bytes, 0), CASE WHEN task_runs < $usual_runs THEN false WHEN vote IS NOT NULL THEN vote WHEN whole_runs.actor IS NOT NULL THEN true
                                            WHEN bytes >= $extreme_bytes THEN false END, person, $factor, $outlier_bytes, $steady_factor, $z)
               OVER (PARTITION BY peer_group, layers.layer ORDER BY started, layers.actor) AS own
    FROM (SELECT actor, layer, sum(bytes) AS bytes FROM destination_baselines WHERE NOT is_usual GROUP BY 1, 2) AS unusual
    RIGHT JOIN upload_layers AS layers ON layers.actor = unusual.actor AND layers.layer = unusual.layer
    LEFT JOIN (SELECT DISTINCT actor FROM harmless WHERE rule = 'bandwidth_anomaly' AND destination IS NULL) AS whole_runs ON whole_runs.actor = layers.actor
)
SELECT * EXCLUDE (normal), normal['runs'] AS peers, normal['median'] AS peers_median, normal['p99'] AS peers_p99,
       normal['z'] AS z, normal['shifted'] AS shifted, normal['outlier'] AS is_outlier, total / greatest(normal['p99'], $least_p99) AS times_p99
FROM (
    SELECT flow.* EXCLUDE (own), run_id, task, started, layer_order, layer_order = best AS is_best_layer,
           CASE WHEN is_usual THEN flow.bytes ELSE unusual_totals.bytes END AS total,
           CASE WHEN is_usual THEN flow.own ELSE unusual_totals.own END AS normal,
           CASE WHEN isolation = 'container' THEN $min_bytes / 2 ELSE $min_bytes END AS least
    FROM destination_baselines AS flow
    JOIN unusual_totals ON flow.actor = unusual_totals.actor AND flow.layer = unusual_totals.layer
    JOIN actors ON actors.actor = flow.actor
    JOIN (SELECT actor, min(layer_order) AS best FROM upload_layers GROUP BY 1) AS layers ON layers.actor = flow.actor
    WHERE flow.bytes >= $slow_min_bytes OR unusual_totals.bytes >= $min_bytes / 2
)
