/*
id = "stale_rule"
severity = "low"
key = ["rule_id"]
watch = "review"
description = "An allow rule that nothing uses, or any rule that has expired and is still in the file."
next_steps = "Ask its owner, remove it, and apply the policy again."

[settings]
min_days = { value = 7, about = "How many days of traffic, with no gap, must pass without a use." }
*/
WITH
span AS (SELECT min(window_start) AS window_start, max(window_end) AS window_end, count(DISTINCT run_id) AS runs_seen FROM rule_use),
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
                   ELSE concat(' allowed nothing in ', days, ' days and ', runs_seen, ' runs.') END) AS summary
FROM present
LEFT JOIN (SELECT DISTINCT rule_id FROM rule_use) AS used ON used.rule_id = present.rule_id
WHERE expired OR (effect = 'allow' AND used.rule_id IS NULL AND days >= $min_days)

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
name = "too little traffic to say, and a deny rule that nothing hits"
fires = false
policy = '''
allow = [{ host = "pypi.org" }, { host = "old.test" }]
deny = [{ host = "bad.test" }]
'''
events = '3 x {"time":"${time:0+86400}","kind":"http","run_id":"p${n}","url":"https://pypi.org/"}'
*/
