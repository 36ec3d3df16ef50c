/*
about = "A sensitive operation that the task has not made. It is `high` during setup, after a read of credentials, or with another such operation."
*/
WITH
made AS (
    SELECT actor, run_id, task, task_runs, vote, is_new_task, is_learning, concat(service, ': ', operation) AS parameter, service, operation,
           min(first_time) AS time, earliest(first_seq, first_time) AS seq, min(host) AS host, min(target) AS target, sum(requests) AS requests,
           bool_or(in_setup) AS in_setup, bool_or(has_left) AS has_left, min(read_before) AS read_before
    FROM actor_writes WHERE risk = 'sensitive' GROUP BY 1, 2, 3, 4, 5, 6, 7, 8, 9, 10
),
in_fleet AS MATERIALIZED (
    SELECT made.*, approver IS NOT NULL AS is_harmless,
           baseline(0, CASE WHEN is_learning OR approver IS NOT NULL THEN vote ELSE false END, NULL, NULL, NULL)
               OVER (PARTITION BY parameter ORDER BY time, actor) AS of_fleet
    FROM made LEFT JOIN (SELECT DISTINCT actor AS approver, parameter AS approved FROM harmless WHERE rule = 'unusual_operation')
                     ON approver = actor AND approved = parameter
),
in_task AS MATERIALIZED (
    SELECT *, baseline(task_runs, CASE WHEN is_learning OR (is_new_task AND of_fleet['runs'] > 0) THEN vote ELSE false END, NULL, NULL, NULL)
                  OVER (PARTITION BY task, parameter ORDER BY time, actor) AS of_task,
           baseline(0, CASE WHEN is_harmless THEN vote ELSE false END, NULL, NULL, NULL) OVER (PARTITION BY task, parameter ORDER BY time, actor) AS excused
    FROM in_fleet
)
SELECT seq, time, actor, run_id, task, host, 'new_operation' AS signal, parameter, target, requests, read_before, has_left,
       operation AS cause, [parameter, target, read_before] AS _traits,
       CASE WHEN of_task['first'] < $min_task_runs THEN 'the new task ' || task END AS _case,
       CASE WHEN is_learning OR (is_new_task AND of_fleet['runs'] > 0) THEN 'low'
            WHEN in_setup OR read_before IS NOT NULL OR (NOT is_new_task AND count(*) OVER (PARTITION BY actor) > 1) THEN 'high'
            ELSE 'medium' END AS severity,
       concat(actor, ' read credentials (' || read_before || ') and then', ' asked ', host, ' to ', operation, ' (' || target || ')',
              CASE WHEN in_setup THEN ', during setup' END, '. No run', ' of the task ' || task, ' is known to do that.',
              CASE WHEN NOT has_left THEN ' It was denied.' END) AS summary
FROM in_task WHERE of_task['runs'] = 0 AND (excused['runs'] = 0 OR in_setup OR read_before IS NOT NULL)
