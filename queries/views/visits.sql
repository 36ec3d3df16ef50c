/*
about = "Each destination that an actor used, with how many actors had used it before."
materialize = true
[columns]
actor = "The run, or failing that the session."
destination = "As in `flows`."
earlier_runs = "How many runs and sessions went there first."
*/
WITH counted AS MATERIALIZED (
    SELECT actor, destination, baseline(NULL, false, NULL, NULL, NULL) OVER (PARTITION BY destination ORDER BY min(first_time), actor) AS visitors
    FROM flows GROUP BY 1, 2
)
SELECT actor, destination, visitors['earlier'] AS earlier_runs FROM counted
