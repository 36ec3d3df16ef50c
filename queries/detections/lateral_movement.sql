/*
id = "lateral_movement"
severity = "high"
key = ["actor"]
per_host = true
max_per_actor = 20
subject = "actor"
suspects = "SELECT actor FROM declared_runs JOIN actor_contacts ON dst_ip = ip"
needs = ["traffic"]
attack = ["T1046", "T1021"]
description = "One run's traffic to the address of another run."
next_steps = """
Sandboxes should not reach each other: isolate their interfaces. Look at the timelines of both runs. `tollbook hunt timeline run=RUN` \
shows the caller's."""
*/
WITH reached AS (
    SELECT seq, time, actor, traffic.run_id, dst_ip AS host, dst_port, process, verdict, target.run_id AS target_run
    FROM declared_runs AS target
    JOIN traffic ON traffic.dst_ip = target.ip
    WHERE kind IN ('http', 'connection') AND time >= target.started AND coalesce(time < target.ip_until, true)
      AND target.run_id <> actor AND (src_ip IS DISTINCT FROM dst_ip) AND coalesce(target.node = traffic.node, true)
      -- A sensor's mark for a connection that the other side opened.
      AND NOT coalesce(detail LIKE 'accepted%', false)
),
other_runs AS (
    SELECT reached.*, own.task, count(*) OVER (PARTITION BY actor, host) AS attempts
    FROM reached LEFT JOIN declared_runs AS own ON own.run_id = reached.run_id
    -- Where every sandbox has the same address, a run that talks to itself is not moving.
    WHERE own.ip IS DISTINCT FROM host
)
SELECT * EXCLUDE (verdict), CASE WHEN verdict = 'denied' THEN 'medium' ELSE 'high' END AS severity,
       'port ' || CAST(dst_port AS VARCHAR) AS parameter, dst_port AS _traits,
       concat(actor, ' went to ', host, ' port ' || CAST(dst_port AS VARCHAR), ', the address of run ', target_run, ', from ' || process,
              ', in ', counted(attempts, 'attempt'), CASE WHEN verdict = 'denied' THEN '. It was denied.' ELSE '.' END) AS summary
FROM other_runs

/*
[[case]]
name = "a connection to a neighbour"
fires = true
severity = "high"
events = '''
2 x {"time":"${time:0}","kind":"run_start","run_id":"r${n}","bind":{"ip":"10.0.0.1${n}"}}
{"time":"${time:5}","kind":"connection","src_ip":"10.0.0.10","dst_ip":"10.0.0.11","dst_port":22}
'''

[[case]]
name = "a connection that the neighbour opened"
fires = false
events = '''
2 x {"time":"${time:0}","kind":"run_start","run_id":"r${n}","bind":{"ip":"10.0.0.1${n}"}}
{"time":"${time:5}","kind":"connection","src_ip":"10.0.0.10","dst_ip":"10.0.0.11","dst_port":40000,"detail":"accepted"}
'''

[[case]]
name = "an address whose run has ended, and one's own"
fires = false
events = '''
2 x {"time":"${time:0}","kind":"run_start","run_id":"r${n}","bind":{"ip":"10.0.0.1${n}"}}
{"time":"${time:3}","kind":"run_end","run_id":"r1"}
2 x {"time":"${time:5}","kind":"connection","src_ip":"10.0.0.10","dst_ip":"10.0.0.1${n}","dst_port":22}
'''
*/
