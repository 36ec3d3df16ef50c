/*
about = "The uploads that continue a long streak: nearly each of one person's runs of a task sends more to a usual destination than the median, both the peers' and that person's own."
materialize = true
*/
-- Chance and a person's habits make runs large on average. Something that is added to every run leaves none small.
WITH counted AS MATERIALIZED (
    SELECT actor, person, layer, phase, destination, bytes, is_harmless, own['median'] AS peers_median,
           baseline(bytes, true, NULL, NULL, CASE WHEN is_usual AND own['runs'] >= $streak_peers THEN own['median'] END)
               OVER (PARTITION BY person, peer_group, layer, phase, destination ORDER BY started, actor) AS habit
    FROM destination_baselines
    WHERE is_best_layer AND person IS NOT NULL AND own['p99'] >= $slow_min_bytes
)
SELECT streaks.*, run_id, task
FROM (SELECT * EXCLUDE (habit), habit['streak'] AS runs, habit['streak_excess'] AS excess FROM counted) AS streaks
JOIN actors ON actors.actor = streaks.actor
WHERE runs >= $streak_runs AND excess >= greatest($slow_bytes, $streak_factor * peers_median * runs) AND NOT is_harmless
