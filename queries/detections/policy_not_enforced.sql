/*
id = "policy_not_enforced"
severity = "high"
key = ["task", "_domain"]
# The fault is the proxy's, so it is one case for each rule that it does not enforce, whatever the hosts.
case_key = ["verdict", "denied_by"]
max_per_actor = 20
subject = "actor"
suspects = "SELECT actor FROM contact_decisions WHERE verdict IN ('allowed', 'would_deny') AND NOT (is_exact AND (allowed OR unchecked))"
needs = ["policy", "proxy"]
description = "Traffic that left, although the policy then in force denies it."
next_steps = """
Either the proxy runs another list than the one applied here, or it only logs. Compare its configuration with the \
`policy_rules` table."""
*/
WITH escaped AS (
    SELECT *, registrable_domain(host) AS _domain FROM decisions
    WHERE NOT allowed AND NOT unchecked AND verdict IN ('allowed', 'would_deny')
)
SELECT seq, time, run_id, task, host, actor AS _actor, _domain, dst_port, method, phase, process, verdict, escaped.version, rule AS denied_by,
       [_domain, task] AS _traits,
       -- A proxy that says it would have denied is in logging mode on purpose.
       CASE WHEN verdict = 'would_deny' THEN 'low' ELSE 'high' END AS severity,
       concat('Traffic', ' of ' || task, ' left for ', host, ', although version ', escaped.version, ' of the policy ',
              coalesce('says: ' || rule, 'has no rule that allows that'),
              CASE WHEN verdict = 'would_deny' THEN '. The proxy only logged it.' ELSE '. The proxy allowed it.' END) AS summary
FROM (SELECT DISTINCT rule_id, rule FROM policy_rules) AS rules
RIGHT JOIN escaped ON rules.rule_id = escaped.rule_id

/*
[[case]]
name = "the proxy allowed a host that is on no list"
fires = true
severity = "high"
policy = 'allow = [{ host = "pypi.org" }]'
events = '{"time":"${time:0}","kind":"http","run_id":"r","url":"https://a.test/","verdict":"allowed"}'

[[case]]
name = "what was denied, what was allowed, and a tunnel whose methods cannot be checked"
fires = false
policy = 'allow = [{ host = "pypi.org", methods = ["GET"] }]'
events = '''
{"time":"${time:0}","kind":"http","run_id":"r","url":"https://a.test/","verdict":"denied"}
{"time":"${time:1}","kind":"http","run_id":"r","method":"GET","url":"https://pypi.org/","verdict":"allowed"}
{"time":"${time:2}","kind":"http","run_id":"r","method":"CONNECT","url":"pypi.org:443","verdict":"allowed"}
'''

[[case]]
name = "no policy"
fires = false
events = '{"time":"${time:0}","kind":"http","run_id":"r","url":"https://a.test/","verdict":"allowed"}'
*/
