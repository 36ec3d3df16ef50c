/*
about = "Each layer that knows an actor's upload sizes, and how many runs of its task came before."
materialize = true
*/
WITH counted AS MATERIALIZED (
    SELECT seen.actor, layer, coalesce(task, '') AS peer_group, started, vote, person,
           baseline(NULL, false, NULL, NULL, NULL) OVER (PARTITION BY task, layer ORDER BY started, seen.actor) AS runs
    FROM actors JOIN (SELECT DISTINCT actor, layer FROM flows WHERE bytes_out IS NOT NULL) AS seen ON actors.actor = seen.actor
)
SELECT * EXCLUDE (runs), runs['earlier'] AS task_runs, layer_rank(layer) AS layer_order FROM counted
