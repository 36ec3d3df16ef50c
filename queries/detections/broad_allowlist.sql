/*
id = "broad_allowlist"
severity = "low"
key = ["task"]
subject = "allowlist"
only_if = "SELECT version FROM policy_rules"
needs = ["policy"]
description = "A task that is granted much more than it uses."
next_steps = """
Run the finding's `command`, which prints rules for what the task used, and take the task off the others. A rule that n runs \
did not use may still be needed by up to 3 runs in every n."""

[settings]
min_runs = { value = 5, about = "The fewest runs from which a task's needs are judged." }
min_risk = { value = 10, about = "The least score of unused access that is a finding, unless half of the rules are unused. A host scores 1, a wildcard 3, a range 5, a shared domain 20, and `*` 50." }
few_hosts = { value = 5, about = "A wildcard that served no more hosts than this could be replaced by their names." }
*/
WITH
used AS (SELECT * FROM rule_totals WHERE task IS NOT NULL AND NOT is_suspect),
tasks AS (
    SELECT totals.task, runs, window_end, hosts_used, since
    FROM (SELECT task, count(DISTINCT host) FILTER (WHERE rule_id IS NOT NULL) AS hosts_used FROM used GROUP BY task) AS totals
    JOIN (SELECT task, count(*) AS runs FROM trusted_runs GROUP BY task) AS counts ON counts.task = totals.task
    JOIN (
        SELECT task, first_time AS since, row_number() OVER (PARTITION BY task ORDER BY first_time DESC) AS newest FROM trusted_runs
    ) AS starts ON starts.task = totals.task AND newest = $min_runs
    CROSS JOIN usage_window
),
-- A rule can be said to be unused once it has been there for that many of the task's runs.
granted AS (
    SELECT DISTINCT tasks.task, tasks.runs, hosts_used, rule_id, coalesce(host, cidr) AS target, breadth, phase,
           methods IS NULL OR array_has_any(methods, ['POST', 'PUT', 'PATCH', 'DELETE']) AS grants_writes,
           CASE breadth WHEN 'any' THEN 50 WHEN 'shared_tenant' THEN 20 WHEN 'range' THEN 5 WHEN 'wildcard' THEN 3 ELSE 1 END AS weight
    FROM tasks
    JOIN policy_rules ON in_force_from <= window_end AND coalesce(in_force_until > window_end, true) AND added <= since
    WHERE effect = 'allow' AND policy_rules.runs IS NULL AND coalesce(expires > window_end, true)
      AND (policy_rules.tasks IS NULL OR array_has(policy_rules.tasks, tasks.task))
),
scored AS (
    SELECT granted.*, hosts,
           CASE WHEN hosts IS NULL THEN weight WHEN hosts <= $few_hosts OR weight >= 20 THEN weight - 1 ELSE 0 END AS reach_risk,
           coalesce(grants_writes AND NOT writes, false) AS spare_writes,
           coalesce(granted.phase IS NULL AND only_setup, false) AS setup_only
    FROM granted
    LEFT JOIN (
        SELECT task, rule_id, count(DISTINCT host) AS hosts, bool_or(writes) AS writes, bool_and(coalesce(phase, '') = 'setup') AS only_setup
        FROM used GROUP BY 1, 2
    ) AS uses ON uses.task = granted.task AND uses.rule_id = granted.rule_id
),
ranked AS (
    SELECT task, runs, hosts_used, count(*) AS rules_granted, count(hosts) AS rules_used,
           sum(reach_risk + CAST(spare_writes AS INT) + CAST(setup_only AS INT)) AS risk,
           array_agg(target ORDER BY weight DESC, target) FILTER (WHERE hosts IS NULL) AS unused,
           array_agg(target ORDER BY target) FILTER (WHERE hosts IS NOT NULL) AS used,
           array_agg(target ORDER BY weight DESC, target) FILTER (WHERE weight >= 20) AS open_to_strangers,
           array_agg(target ORDER BY target) FILTER (WHERE spare_writes) AS writes_never_used,
           array_agg(target ORDER BY target) FILTER (WHERE setup_only) AS used_only_in_setup
    FROM scored
    GROUP BY 1, 2, 3
),
flagged AS (
    SELECT *, rank() OVER (ORDER BY risk DESC) AS rank FROM ranked WHERE risk >= $min_risk OR rules_used * 2 <= rules_granted
)
SELECT first_seq AS seq, first_time AS time, last_time AS _until, flagged.*,
       concat('tollbook policy learn --task', CASE WHEN flagged.task LIKE '-%' THEN '=' ELSE ' ' END, shell_quote(flagged.task)) AS command,
       CASE WHEN open_to_strangers IS NULL THEN 'low' ELSE 'medium' END AS severity,
       concat('In ', runs, ' runs, ', flagged.task, ' used ', rules_used, ' of the ', rules_granted, ' rules that it is granted, for ',
              hosts_used, ' hosts. ', 'It may reach ' || array_to_string(open_to_strangers[1:3], ', ') || ', where anyone can receive data. ',
              'It is number ', rank, ' among the tasks to narrow.') AS summary
FROM flagged
JOIN (SELECT task, host, earliest(first_seq, first_time) AS first_seq, min(first_time) AS first_time, max(last_time) AS last_time FROM used GROUP BY 1, 2) AS seen
  ON seen.task = flagged.task

/*
[[case]]
name = "a wildcard over shared tenants that the task never uses"
fires = true
severity = "medium"
policy = 'allow = [{ host = "pypi.org" }, { host = "*.amazonaws.com" }]'
events = '''
6 x {"time":"${time:0+60}","kind":"run_start","run_id":"p${n}","task":"t"}
6 x {"time":"${time:1+60}","kind":"http","run_id":"p${n}","method":"GET","url":"https://pypi.org/simple/"}
'''

[[case]]
name = "a list that fits"
fires = false
policy = 'allow = [{ host = "pypi.org", methods = ["GET"] }, { host = "*.amazonaws.com", tasks = ["other"] }]'
events = '''
6 x {"time":"${time:0+60}","kind":"run_start","run_id":"p${n}","task":"t"}
6 x {"time":"${time:1+60}","kind":"http","run_id":"p${n}","method":"GET","url":"https://pypi.org/simple/"}
'''

[[case]]
name = "too few runs since the proxy lost events"
fires = false
policy = 'allow = [{ host = "pypi.org" }, { host = "*.amazonaws.com" }]'
events = '''
6 x {"time":"${time:0+60}","kind":"run_start","run_id":"p${n}","task":"t"}
6 x {"time":"${time:1+60}","kind":"http","run_id":"p${n}","method":"GET","url":"https://pypi.org/simple/"}
{"time":"${time:200}","kind":"gap","layer":"proxy"}
'''
*/
