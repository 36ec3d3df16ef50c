/*
id = "stale_rule"
severity = "low"
key = ["rule_id"]
subject = "allowlist"
only_if = "SELECT version FROM policy_rules"
needs = ["policy"]
description = "An allow rule that nothing uses, or any rule that has expired and is still in the file."
next_steps = "Ask its owner, remove it, and apply the policy again."

[settings]
min_days = { value = 7, about = "How many days of traffic, with no gap, must pass without a use." }
*/
WITH
-- That a hostile run used a rule is no reason to keep it.
trusted_use AS (SELECT rule_id FROM rule_totals WHERE NOT is_suspect),
span AS (
    SELECT window_start, window_end, runs_seen, has_traffic
    FROM usage_window
    CROSS JOIN (SELECT count(*) AS runs_seen FROM trusted_runs)
    CROSS JOIN (SELECT count(*) > 0 AS has_traffic FROM trusted_use)
),
present AS (
    SELECT *, (to_unixtime(window_end) - to_unixtime(greatest(window_start, added))) / 86400 AS days,
           coalesce(expires <= window_end, false) AS expired
    FROM span JOIN policy_rules ON in_force_from <= window_end AND in_force_until IS NULL
)
SELECT window_end AS time, coalesce(host, cidr) AS host, present.rule_id, rule, version, line, owner, added, added_by, expires,
       CASE WHEN expired THEN 'expired' ELSE 'unused' END AS signal,
       CASE WHEN NOT expired AND breadth IN ('shared_tenant', 'any') THEN 'medium' ELSE 'low' END AS severity,
       concat('The rule "', rule, '"', ' on line ' || CAST(line AS VARCHAR), ', owned by ' || owner || ',',
              CASE WHEN expired THEN concat(' expired on ', to_char(expires, '%Y-%m-%d'), ' and is still in the policy.')
                   ELSE concat(' allowed nothing in ', days, ' days and ', runs_seen, ' runs',
                               ', apart from the traffic of ' || counted(suspects, 'suspect run'), '.') END) AS summary
FROM present
LEFT JOIN (SELECT DISTINCT rule_id FROM trusted_use) AS used ON used.rule_id = present.rule_id
LEFT JOIN (SELECT rule_id, count(DISTINCT actor) AS suspects FROM rule_use WHERE is_suspect GROUP BY 1) AS misused ON misused.rule_id = present.rule_id
WHERE expired OR (effect = 'allow' AND has_traffic AND used.rule_id IS NULL AND days >= $min_days)

/*
[[case]]
name = "a rule with no use in ten days"
fires = true
severity = "low"
policy = 'allow = [{ host = "pypi.org" }, { host = "old.test" }]'
events = '11 x {"time":"${time:0+86400}","kind":"http","run_id":"p${n}","url":"https://pypi.org/"}'

[[case]]
name = "an expired rule"
fires = true
policy = 'allow = [{ host = "pypi.org" }, { host = "old.test", expires = 2020-01-01 }]'
events = '{"time":"${time:0}","kind":"http","run_id":"r","url":"https://pypi.org/"}'

[[case]]
name = "an expired rule, when the proxy has just lost events"
fires = true
policy = 'allow = [{ host = "pypi.org" }, { host = "old.test", expires = 2020-01-01 }]'
events = '''
{"time":"${time:0}","kind":"http","run_id":"r","url":"https://pypi.org/"}
{"time":"${time:60}","kind":"gap","layer":"proxy"}
'''

[[case]]
name = "a broad rule that only a leaking run used"
fires = true
severity = "medium"
policy = 'allow = [{ host = "pypi.org" }, { host = "*.amazonaws.com" }]'
events = '''
11 x {"time":"${time:0+86400}","kind":"http","run_id":"p${n}","url":"https://pypi.org/"}
{"time":"${time:60}","kind":"http","run_id":"thief","url":"https://drop.s3.amazonaws.com/?k=${secret}"}
'''

[[case]]
name = "a run that reports a gap of its own"
fires = true
policy = 'allow = [{ host = "pypi.org" }, { host = "old.test" }]'
events = '''
11 x {"time":"${time:0+86400}","kind":"http","run_id":"p${n}","url":"https://pypi.org/"}
{"time":"${time:864000}","kind":"gap","run_id":"p10"}
'''

[[case]]
name = "three days of traffic, and one event from years before"
fires = false
policy = 'allow = [{ host = "pypi.org" }, { host = "old.test" }]'
events = '''
3 x {"time":"${time:0+86400}","kind":"http","run_id":"p${n}","url":"https://pypi.org/"}
{"time":"2015-01-01T00:00:00Z","kind":"http","run_id":"r","url":"https://pypi.org/"}
'''

[[case]]
name = "too little traffic to say, and a deny rule that nothing hits"
fires = false
policy = '''
allow = [{ host = "pypi.org" }, { host = "old.test" }]
deny = [{ host = "bad.test" }]
'''
events = '3 x {"time":"${time:0+86400}","kind":"http","run_id":"p${n}","url":"https://pypi.org/"}'
*/
