/*
about = "The uploads that are large enough to matter, each with its peers' figures. What a run sends to destinations that its task seldom uses is compared, in `total`, with what its peers send to such. `run_times_p99` compares all that the run sent. One to a new or seldom used destination `is_rerouted` if its run sent an ordinary amount in all, and skipped a destination to which most of its peers upload. Where its layer measured too few peers, the `best_` columns compare it with all that they sent in the run's best layer."
materialize = true
*/
WITH
-- In a task's first runs every destination is new, so those do not vote on the unusual ones.
totals AS MATERIALIZED (
    SELECT actor, layer, layer_order, is_best_layer, task_runs, run_id, task, isolation, all_runs, unusual_bytes, run_bytes, regular_uploads,
           baseline(unusual_bytes, task_runs >= $usual_runs AND run_vote, person, $factor, $outlier_bytes, $steady_factor, $z)
               OVER (PARTITION BY peer_group, layer ORDER BY started, actor) AS of_unusual,
           baseline(run_bytes, run_vote, person, $factor, $outlier_bytes, $steady_factor, $z)
               OVER (PARTITION BY peer_group, layer ORDER BY started, actor) AS of_run,
           baseline(regular_uploads, coalesce(run_vote, true), NULL, NULL, NULL) OVER (PARTITION BY peer_group, layer ORDER BY started, actor) AS of_regular
    FROM (
        SELECT layers.*, coalesce(unusual_bytes, 0) AS unusual_bytes, coalesce(run_bytes, 0) AS run_bytes,
               coalesce(regular_uploads, 0) AS regular_uploads,
               coalesce(vote, CASE WHEN whole_runs.actor IS NOT NULL THEN true WHEN unusual_bytes >= $extreme_bytes THEN false END) AS run_vote
        FROM (
            SELECT actor, layer, sum(CASE WHEN is_usual THEN 0 ELSE bytes END) AS unusual_bytes, sum(bytes) AS run_bytes,
                   count(*) FILTER (WHERE is_regular AND own['median'] >= $slow_min_bytes) AS regular_uploads
            FROM destination_baselines GROUP BY 1, 2
        ) AS sums
        RIGHT JOIN upload_layers AS layers ON layers.actor = sums.actor AND layers.layer = sums.layer
        LEFT JOIN (SELECT DISTINCT actor FROM harmless WHERE rule = 'bandwidth_anomaly' AND destination IS NULL) AS whole_runs ON whole_runs.actor = layers.actor
    )
)
SELECT * EXCLUDE (normal, skips_regular, sender, best_bytes, task_runs), skips_regular AND (is_newcomer OR NOT is_usual) AND coalesce(run_times_p99 <= $factor, false) AS is_rerouted,
       normal['runs'] AS peers, normal['median'] AS peers_median, normal['p99'] AS peers_p99,
       normal['z'] AS z, normal['shifted'] AS shifted, normal['outlier'] AS is_outlier, total / greatest(normal['p99'], $least_p99) AS times_p99,
       -- Bytes that the best layer saw too are judged there.
       CASE WHEN best_peers IS NOT NULL THEN total / greatest(best_p99, best_bytes, $least_p99) END AS best_times_p99
FROM (
    SELECT flow.* EXCLUDE (own, peer_group, payload, is_regular), run_id, task, layer_order, all_runs, task_runs,
           coalesce(regular_uploads < of_regular['median'], false) AS skips_regular,
           CASE WHEN is_usual THEN bytes ELSE unusual_bytes END AS total,
           CASE WHEN is_usual THEN own ELSE of_unusual END AS normal,
           CASE WHEN of_run['runs'] >= $few_peers THEN run_bytes / greatest(of_run['p99'], $least_p99) END AS run_times_p99,
           CASE WHEN isolation = 'container' THEN $min_bytes * $container_factor ELSE $min_bytes END AS least
    FROM totals
    JOIN (SELECT * FROM destination_baselines WHERE bytes >= $slow_min_bytes OR NOT is_usual) AS flow ON flow.actor = totals.actor AND flow.layer = totals.layer
    WHERE bytes >= $slow_min_bytes OR unusual_bytes >= $min_bytes * least($container_factor, 1)
)
LEFT JOIN (
    SELECT actor AS sender, layer AS best_layer, run_bytes AS best_bytes, of_run['runs'] AS best_peers, of_run['median'] AS best_median, of_run['p99'] AS best_p99
    FROM totals WHERE is_best_layer AND of_run['runs'] >= $few_peers
) ON sender = actor AND normal['runs'] < $few_peers AND best_peers > task_runs
