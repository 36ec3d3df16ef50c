/*
about = "Each layer that knows an actor's upload sizes, with the runs and people that came before it, in its task and in all."
materialize = true
*/
WITH
seen AS MATERIALIZED (SELECT actor, layer, layer_rank(layer) AS layer_order FROM flows WHERE bytes_out IS NOT NULL GROUP BY 1, 2),
counted AS MATERIALIZED (
    SELECT seen.actor, layer, layer_order, layer_order = best_order AS is_best_layer,
           run_id, task, coalesce(task, '') AS peer_group, started, vote, person, isolation,
           baseline(0, true, person, NULL, NULL) OVER (PARTITION BY task, layer ORDER BY started, seen.actor) AS of_task,
           baseline(0, true, person, NULL, NULL) OVER (PARTITION BY layer ORDER BY started, seen.actor) AS of_fleet
    FROM (SELECT actor AS sender, min(layer_order) AS best_order FROM seen GROUP BY 1)
    JOIN seen ON seen.actor = sender
    JOIN actors ON actors.actor = seen.actor
)
SELECT * EXCLUDE (of_task, of_fleet), of_task['earlier'] AS task_runs, of_task['people'] AS task_people,
       of_fleet['earlier'] AS all_runs, of_fleet['people'] AS all_people
FROM counted
