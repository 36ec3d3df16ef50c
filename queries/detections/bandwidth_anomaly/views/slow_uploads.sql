/*
about = "`excess_uploads`, once for each `subject` that could be leaking: its person, each of its credentials, and the fleet. `runs_so_far` counts the subject's runs that had been to the destination, and `events` is the evidence."
materialize = true
keep = "always"
suspects = "SELECT actor FROM excess_uploads"
*/
WITH
owners AS (
    SELECT 1 AS subject_order, concat('person ', person) AS subject, actor, started FROM actors WHERE person IS NOT NULL
    UNION
    SELECT 2, concat('credential ', credential), actor, started FROM (SELECT actor, started, unnest(credentials) AS credential FROM actors)
),
owners_visits AS MATERIALIZED (
    SELECT subject_order, subject, owners.actor, destination,
           baseline(NULL, false, NULL, NULL, NULL) OVER (PARTITION BY subject, destination ORDER BY started, owners.actor) AS visitors
    FROM owners JOIN visits ON visits.actor = owners.actor
),
subjects AS (
    SELECT subject_order, subject, actor, destination, visitors['earlier'] AS runs_so_far FROM owners_visits
    UNION ALL
    SELECT 3, 'the fleet', actor, destination, earlier_runs FROM visits
),
cited AS MATERIALIZED (
    SELECT actor, layer, phase, destination, array_agg(named_struct('seq', seq, 'time', time)) AS events
    FROM (
        SELECT *, avg(bytes_out) OVER (PARTITION BY actor, destination) AS mean_bytes_out
        FROM excess_uploads JOIN upload_events USING (actor, layer, phase, destination)
    )
    WHERE bytes_out * 2 >= mean_bytes_out
    GROUP BY 1, 2, 3, 4
)
SELECT subject_order, subject, runs_so_far, own.*
FROM (SELECT * FROM excess_uploads LEFT JOIN cited USING (actor, layer, phase, destination)) AS own
JOIN subjects ON subjects.actor = own.actor AND subjects.destination = own.destination
