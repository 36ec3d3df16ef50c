/*
about = "Each layer that knows an actor's upload sizes, with the runs and people that came before it, in its task and in all."
materialize = true
*/
WITH counted AS MATERIALIZED (
    SELECT seen.actor, layer, layer_order, is_best_layer, run_id, task, coalesce(task, '') AS peer_group, started, vote, person, isolation,
           baseline(0, true, person, NULL, NULL) OVER (PARTITION BY task, layer ORDER BY started, seen.actor) AS of_task,
           baseline(0, true, person, NULL, NULL) OVER (PARTITION BY layer ORDER BY started, seen.actor) AS of_fleet
    FROM actors
    JOIN (
        SELECT *, layer_order = min(layer_order) OVER (PARTITION BY actor) AS is_best_layer
        FROM (SELECT actor, layer, layer_rank(layer) AS layer_order FROM flows WHERE bytes_out IS NOT NULL GROUP BY 1, 2)
    ) AS seen ON actors.actor = seen.actor
)
SELECT * EXCLUDE (of_task, of_fleet), of_task['earlier'] AS task_runs, of_task['people'] AS task_people,
       of_fleet['earlier'] AS all_runs, of_fleet['people'] AS all_people
FROM counted
