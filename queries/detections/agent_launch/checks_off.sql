/*
about = "Permission checks that are off, by an agent's flags or by its own report, where the task's runs have them on."
suspects = "SELECT actor FROM actor_contacts WHERE kind IN ('tool_call', 'exec', 'approval')"
*/
WITH
unchecked AS (
    SELECT actor, seq, time FROM agent_starts WHERE is_unchecked
    UNION ALL
    SELECT actor, seq, time FROM traffic WHERE permission_mode IN ('bypassPermissions', 'yolo', 'danger-full-access')
),
compared AS MATERIALIZED (
    SELECT first_use.*, run_id, task, task_runs,
           baseline(0, CASE WHEN task_runs < $min_task_runs OR approver IS NOT NULL THEN vote ELSE false END, NULL, NULL, NULL)
               OVER (PARTITION BY task ORDER BY time, first_use.actor) AS usual
    FROM (SELECT actor, earliest(seq, time) AS seq, min(time) AS time FROM unchecked GROUP BY 1) AS first_use
    JOIN actor_history AS history ON history.actor = first_use.actor
    LEFT JOIN (SELECT DISTINCT actor AS approver FROM harmless WHERE rule = 'agent_launch' AND signal = 'checks_off') ON approver = first_use.actor
)
SELECT seq, time, actor, run_id, task, 'checks_off' AS signal, 'medium' AS severity,
       concat('In ', actor, ', an agent ran with its permission checks off. No run', ' of the task ' || task, ' is known to do that.') AS summary
FROM compared WHERE usual['runs'] = 0 AND task_runs >= $min_task_runs
