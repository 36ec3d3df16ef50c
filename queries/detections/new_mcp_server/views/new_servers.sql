/*
about = "The servers that each actor used or was given, and that its task had not."
materialize = true
*/
WITH
named AS (
    SELECT run_id AS actor, unnest(mcp_servers) AS server, CAST(NULL AS BIGINT) AS seq, started AS time FROM declared_runs WHERE mcp_servers IS NOT NULL
    UNION ALL
    SELECT actor, mcp_server, seq, time FROM traffic WHERE mcp_server IS NOT NULL
),
compared AS MATERIALIZED (
    SELECT used.actor, server, seq, coalesce(time, started) AS time, run_id, task, is_new_task,
           baseline(0, CASE WHEN is_new_task OR approver IS NOT NULL THEN vote ELSE false END, NULL, NULL, NULL)
               OVER (PARTITION BY server, task ORDER BY started, used.actor) AS of_task,
           baseline(0, CASE WHEN is_new_task OR approver IS NOT NULL THEN vote ELSE false END, NULL, NULL, NULL)
               OVER (PARTITION BY server ORDER BY started, used.actor) AS of_fleet
    FROM (SELECT actor, server, min(seq) AS seq, min(time) AS time FROM named GROUP BY 1, 2) AS used
    JOIN task_ages AS history ON history.actor = used.actor
    LEFT JOIN (SELECT DISTINCT actor AS approver, parameter AS approved FROM harmless WHERE rule = 'new_mcp_server')
           ON approver = used.actor AND approved = server
)
SELECT seq, time, actor, run_id, task, server, of_fleet['runs'] > 0 AS is_in_fleet FROM compared WHERE of_task['runs'] = 0 AND NOT is_new_task
