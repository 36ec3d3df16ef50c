/*
about = "The uploads that are unusual and too small to report, each with how far it is above normal."
materialize = true
*/
-- When an established task starts to use a destination, the only baseline would be those same uploads, so at first all of them count.
SELECT * FROM (
    SELECT actor, run_id, task, started, layer, phase, destination, bytes, is_rerouted,
           CASE WHEN is_newcomer THEN bytes WHEN peers >= $few_peers AND times_p99 > $slow_factor THEN bytes - peers_median END AS excess
    FROM fleet_baselines
    WHERE is_best_layer AND NOT is_harmless AND total < least
)
WHERE excess > 0
