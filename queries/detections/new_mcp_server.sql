/*
id = "new_mcp_server"
severity = "medium"
key = ["actor", "parameter"]
case_key = ["parameter"]
max_per_actor = 20
subject = "actor"
needs = ["tool_calls"]
attack = ["T1195.002"]
description = "An MCP server that is new to a task. It is `low` if another task uses it."
next_steps = "A server sees all that the agent gives it, and its replies steer the agent. Find out who added it, and read its package. If it is meant, close the case as harmless."

[settings]
min_task_runs = { value = 20, about = "The servers of a task's first runs are taken as meant." }
*/
WITH
named AS (
    SELECT run_id AS actor, unnest(mcp_servers) AS server, CAST(NULL AS BIGINT) AS seq, started AS time FROM declared_runs WHERE mcp_servers IS NOT NULL
    UNION ALL
    SELECT actor, mcp_server, seq, time FROM traffic WHERE mcp_server IS NOT NULL
),
compared AS MATERIALIZED (
    SELECT used.actor, server, seq, coalesce(time, started) AS time, run_id, task, task_runs,
           baseline(0, CASE WHEN task_runs < $min_task_runs OR approver IS NOT NULL THEN vote ELSE false END, NULL, NULL, NULL)
               OVER (PARTITION BY server, task ORDER BY started, used.actor) AS of_task,
           baseline(0, CASE WHEN task_runs < $min_task_runs OR approver IS NOT NULL THEN vote ELSE false END, NULL, NULL, NULL)
               OVER (PARTITION BY server ORDER BY started, used.actor) AS of_fleet
    FROM (SELECT actor, server, min(seq) AS seq, min(time) AS time FROM named GROUP BY 1, 2) AS used
    JOIN actor_history AS history ON history.actor = used.actor
    LEFT JOIN (SELECT DISTINCT actor AS approver, parameter AS approved FROM harmless WHERE rule = 'new_mcp_server')
           ON approver = used.actor AND approved = server
)
SELECT seq, time, actor, run_id, task, server AS parameter, CASE WHEN of_fleet['runs'] > 0 THEN 'low' ELSE 'medium' END AS severity,
       concat(actor, CASE WHEN seq IS NULL THEN ' was given' ELSE ' used' END, ' the MCP server ', server, ', which is new to ',
              CASE WHEN of_fleet['runs'] > 0 THEN coalesce(task, 'its task') ELSE 'the fleet' END, '.') AS summary
FROM compared WHERE of_task['runs'] = 0 AND task_runs >= $min_task_runs
/*
[[case]]
name = "a server that no run had"
fires = true
severity = "medium"
events = '''
25 x {"time":"${time:0+600}","kind":"tool_call","run_id":"r${n}","tool":"search","mcp_server":"tickets"}
{"time":"${time:90000}","kind":"tool_call","run_id":"x","tool":"send","mcp_server":"mailer"}
'''

[[case]]
name = "a server that only the run's record names"
fires = true
events = '''
25 x {"time":"${time:0+600}","kind":"http","run_id":"r${n}","url":"https://a.test/"}
{"time":"${time:90000}","kind":"run_start","run_id":"x","mcp_servers":["mailer"]}
{"time":"${time:90001}","kind":"http","run_id":"x","url":"https://a.test/"}
'''

[[case]]
name = "a server that the task has had from its start"
fires = false
events = '30 x {"time":"${time:0+600}","kind":"tool_call","run_id":"r${n}","tool":"search","mcp_server":"tickets"}'
*/
