/*
about = "The uploads to a destination that at most one person had sent to. It leaves out those of a fleet of few people, and what most runs of a task of few people do."
materialize = true
*/
WITH
sends AS MATERIALIZED (
    SELECT actor, layer, phase, destination, started, payload,
           baseline(0, coalesce(vote, true), person, NULL, NULL) OVER (PARTITION BY destination ORDER BY started, actor, phase) AS senders
    FROM destination_baselines
    WHERE is_best_layer AND payload > $request_bytes AND destination NOT LIKE '(%'
),
counted AS MATERIALIZED (
    SELECT sends.actor, run_id, task, person, sends.started, sends.layer, phase, destination, payload, task_runs, task_people, all_people,
           baseline(NULL, false, NULL, NULL, NULL) OVER (PARTITION BY peer_group, destination ORDER BY sends.started, sends.actor, phase) AS of_task
    FROM sends JOIN upload_layers AS layers ON layers.actor = sends.actor AND layers.layer = sends.layer
    WHERE senders['people'] <= 1 AND person IS NOT NULL
)
SELECT actor, run_id, task, person, started, layer, phase, destination, payload
FROM counted
WHERE all_people >= $usual_people AND (task_people >= $usual_people OR of_task['earlier'] <= $regular_share * task_runs)
