/*
about = "The actors that keep a rhythm to a destination that ordinary runs have not made normal."
materialize = true
*/
WITH
pollers AS (
    SELECT rhythms.actor, layer, rhythms.destination,
           bool_or(harmless.actor IS NOT NULL AND coalesce(harmless.destination = rhythms.destination, true)) AS is_harmless
    FROM rhythms LEFT JOIN harmless ON harmless.actor = rhythms.actor AND rule = 'beacon'
    GROUP BY 1, 2, 3
),
counted AS MATERIALIZED (
    SELECT own.*, is_harmless,
           baseline(0, coalesce(NOT is_harmless, false), NULL, NULL, NULL) OVER (PARTITION BY own.layer, own.destination ORDER BY first_contact, own.actor) AS before
    FROM pollers RIGHT JOIN doubtful_calls AS own ON pollers.actor = own.actor AND pollers.layer = own.layer AND pollers.destination = own.destination
),
-- From the first run that keeps a rhythm on, only those that an analyst has called harmless make the destination normal.
compared AS MATERIALIZED (
    SELECT actor, run_id, task, layer, destination, is_harmless,
           baseline(0, CASE WHEN is_harmless THEN vote WHEN NOT is_harmless OR before['runs'] > 0 THEN false ELSE vote END, person, NULL, NULL)
               OVER (PARTITION BY layer, destination ORDER BY first_contact, actor) AS normal
    FROM counted
)
SELECT actor, run_id, task, layer, destination, normal['runs'] AS earlier_runs
FROM compared
WHERE is_harmless IS NOT NULL AND NOT (normal['runs'] >= $trusted_runs AND normal['people'] >= $trusted_people)
