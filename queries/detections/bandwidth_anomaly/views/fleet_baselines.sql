/*
about = "`compared_uploads`, each beside the whole fleet's uploads of `slow_min_bytes` or more to its destination. It leaves out those that are rerouted to where runs have been since the fleet began, such as its second model provider."
materialize = true
*/
-- Tasks differ in size, so an upload that its own task's baseline has judged votes by that verdict. Otherwise the result would
-- depend on which task came first.
WITH compared AS MATERIALIZED (
    SELECT *, baseline(bytes, CASE WHEN bytes < $slow_min_bytes OR (is_outlier AND NOT is_harmless) THEN false
                                   WHEN is_usual AND peers >= $few_peers THEN coalesce(vote, true) ELSE vote END, person, $factor, $outlier_bytes)
                  OVER (PARTITION BY layer, destination ORDER BY started, actor, phase) AS fleet,
           baseline(0, all_runs < $first_runs AND coalesce(vote, true), NULL, NULL, NULL)
               OVER (PARTITION BY layer, destination ORDER BY started, actor, phase) AS early
    FROM compared_uploads
)
SELECT * EXCLUDE (fleet, early), fleet['runs'] AS fleet_runs, fleet['people'] AS fleet_people, fleet['p99'] AS fleet_p99
FROM compared
WHERE NOT (is_rerouted AND early['runs'] > 0 AND (fleet['runs'] < $established_runs OR bytes <= $factor * fleet['p99']))
