/*
about = "`excess_uploads` with their evidence, once for each `subject` that could be leaking: its person, each of its credentials, and the fleet. `runs_so_far` counts the subject's earlier runs, and `visits_so_far` anyone's that went to the destination."
materialize = true
keep = "always"
*/
WITH
owners AS MATERIALIZED (
    SELECT subject_order, subject, actor, baseline(NULL, false, NULL, NULL, NULL) OVER (PARTITION BY subject ORDER BY started, actor) AS own_runs
    FROM (
        SELECT 1 AS subject_order, concat('person ', person) AS subject, actor, started FROM actors WHERE person IS NOT NULL
        UNION ALL
        SELECT 2, concat('credential ', credential), actor, started FROM (SELECT actor, started, unnest(array_distinct(credentials)) AS credential FROM actors)
    )
),
cited AS MATERIALIZED (
    SELECT own.*, earlier_runs AS visits_so_far
    FROM (SELECT * FROM excess_uploads JOIN cited_uploads USING (actor, layer, phase, destination)) AS own
    JOIN visits ON visits.actor = own.actor AND visits.destination = own.destination
)
SELECT subject_order, subject, own_runs['earlier'] AS runs_so_far, cited.* FROM cited JOIN owners ON owners.actor = cited.actor
UNION ALL
SELECT 3, 'the fleet', visits_so_far AS runs_so_far, * FROM cited
