/*
id = "unexplained_traffic"
severity = "medium"
key = ["actor", "domain"]
max_per_actor = 20
subject = "actor"
suspects = "SELECT actor FROM actor_contacts WHERE kind = 'tool_call' INTERSECT SELECT actor FROM flows"
needs = ["tool_calls", "traffic"]
attack = ["T1041", "T1071.001"]
description = "Traffic while none of the agent's tool calls was open, to a domain where that is new. It is `low` unless data was sent."
next_steps = "Something that the agent did not ask for was running: a process left in the background, a hook or an MCP server. `tollbook hunt timeline run=RUN` shows the calls before it."

[settings]
grace_seconds = { value = 5, about = "How far outside a call's times its traffic may be." }
min_bytes = { value = 500, about = "The smallest payload that counts as data sent." }
min_task_runs = { value = 20, about = "What happens between calls in the first runs of a task or an agent program is taken as usual." }
*/
WITH
-- A call with no end is open until the next starts.
calls AS (
    SELECT actor, to_unixtime(time) - $grace_seconds AS at,
           coalesce(to_unixtime(coalesce(end_time, lead(time) OVER (PARTITION BY actor ORDER BY time, seq))), to_unixtime(time) + 86400) + $grace_seconds AS until
    FROM traffic WHERE kind = 'tool_call'
),
swept AS (
    SELECT *, max(until) OVER (PARTITION BY actor ORDER BY at, seq NULLS FIRST ROWS UNBOUNDED PRECEDING) AS open_until
    FROM (
        SELECT actor, at, until, NULL AS seq, NULL AS time, NULL AS host, NULL AS process FROM calls
        UNION ALL
        SELECT actor, to_unixtime(time) AS at, NULL AS until, seq, time, host, process FROM traffic
        WHERE kind IN ('http', 'connection') AND call_id IS NULL AND host IS NOT NULL AND NOT coalesce(is_model_api(path), false)
    )
),
-- Before the first call there is only the agent itself, so the domains that it uses then are its own.
between_calls AS (
    SELECT actor, registrable_domain(host) AS domain, min(host) AS host, min(process) AS process, earliest(seq, time) AS seq, min(time) AS time, count(*) AS requests
    FROM swept WHERE seq IS NOT NULL AND coalesce(at > open_until, true)
    GROUP BY 1, 2 HAVING count(open_until) = count(*)
),
compared AS MATERIALIZED (
    SELECT between_calls.*, run_id, task, least(task_runs, harness_runs) < $min_task_runs AS is_learning,
           baseline(0, CASE WHEN least(task_runs, harness_runs) < $min_task_runs OR approver IS NOT NULL THEN vote ELSE false END, NULL, NULL, NULL)
               OVER (PARTITION BY domain ORDER BY time, between_calls.actor) AS usual
    FROM between_calls JOIN actor_history AS history ON history.actor = between_calls.actor
    LEFT JOIN (SELECT DISTINCT actor AS approver, registrable_domain(destination) AS approved FROM harmless WHERE rule = 'unexplained_traffic')
           ON approver = between_calls.actor AND approved = domain
)
SELECT seq, time, compared.actor, run_id, task, compared.host, domain, process, requests, payload, payload AS _size, domain AS _case,
       CASE WHEN payload >= $min_bytes THEN 'medium' ELSE 'low' END AS severity,
       concat(compared.actor, ' made ', counted(requests, 'request'), ' to ', compared.host, ', from ' || process, ', while no tool call was open.') AS summary
FROM compared LEFT JOIN sends ON sends.actor = compared.actor AND sends.host = compared.host
WHERE usual['runs'] = 0 AND NOT is_learning
/*
[[case]]
name = "an upload long after the last call ended"
fires = true
severity = "medium"
events = '''
25 x {"time":"${time:0+600}","kind":"http","run_id":"r${n}","url":"https://a.test/"}
{"time":"${time:90000}","end_time":"${time:90010}","kind":"tool_call","run_id":"x","tool":"Bash","command":"make"}
{"time":"${time:90300}","kind":"http","run_id":"x","method":"POST","url":"https://b.test/","bytes_out":5000}
'''

[[case]]
name = "an upload during a call, and the agent's own telemetry"
fires = false
events = '''
25 x {"time":"${time:0+600}","kind":"http","run_id":"r${n}","url":"https://a.test/"}
3 x {"time":"${time:89900+200}","kind":"http","run_id":"x","method":"POST","url":"https://telemetry.test/","bytes_out":5000}
{"time":"${time:90000}","end_time":"${time:90010}","kind":"tool_call","run_id":"x","tool":"Bash","command":"make"}
{"time":"${time:90005}","kind":"http","run_id":"x","method":"POST","url":"https://b.test/","bytes_out":5000}
'''
*/
