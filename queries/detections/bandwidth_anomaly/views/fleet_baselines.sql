/*
about = "For each large upload, what the whole fleet has sent to its destination. A task with no history falls back on that."
materialize = true
*/
-- Tasks differ in size, so an upload that its own task's baseline has judged votes by that verdict. Otherwise the result would
-- depend on which task came first.
WITH compared AS MATERIALIZED (
    SELECT uploads.actor, uploads.layer, uploads.phase, uploads.destination,
           baseline(uploads.bytes, CASE WHEN is_outlier THEN false WHEN judged.actor IS NOT NULL THEN coalesce(vote, true) ELSE vote END,
                    person, $factor, $outlier_bytes)
               OVER (PARTITION BY uploads.layer, uploads.destination ORDER BY started, uploads.actor, uploads.phase) AS normal
    FROM (
        SELECT actor, destination, bool_or(is_outlier AND NOT is_harmless) AS is_outlier FROM compared_uploads
        WHERE (is_outlier AND NOT is_harmless) OR (is_usual AND peers >= $few_peers) GROUP BY 1, 2
    ) AS judged
    RIGHT JOIN uploads ON judged.actor = uploads.actor AND judged.destination = uploads.destination
)
SELECT actor, layer, phase, destination, normal['runs'] AS fleet_runs, normal['p99'] AS fleet_p99
FROM compared WHERE actor IN (SELECT actor FROM compared_uploads WHERE total >= least)
