/*
about = "Traffic under a policy, summed by actor, phase, host and the rule that let it out."
materialize = true
keep.days = 31
suspects = "SELECT actor FROM contact_decisions WHERE NOT is_exact"
[columns]
actor = "The run, or failing that the session."
rule_id = "The rule that allowed it. NULL for traffic that no rule allowed."
misdated = "Whether the events are misdated."
writes = "Whether any request had a method other than GET, HEAD and OPTIONS, or hid its method."
first_time = "When the first request started."
last_time = "When the last request started."
first_seq = "The first request's `seq`."
is_suspect = "Whether the actor leaked a secret, or has a finding that was confirmed."
*/
WITH
inexact AS MATERIALIZED (SELECT DISTINCT actor FROM contact_decisions WHERE NOT is_exact),
decided AS (
    SELECT own.actor, run_id, task, phase, host, method, verdict, allowed, rule_id, misdated, first_time, last_time, first_seq
    FROM inexact RIGHT ANTI JOIN contact_decisions AS own ON own.actor = inexact.actor
    UNION ALL
    SELECT own.actor, run_id, task, phase, host, method, verdict, allowed, rule_id, is_misdated(time, received), time AS first_time, time AS last_time, seq
    FROM inexact JOIN decisions AS own ON own.actor = inexact.actor
    WHERE version IS NOT NULL
),
summed AS (
    SELECT actor, run_id, task, phase, host, CASE WHEN allowed AND has_left(verdict) THEN rule_id END AS rule_id, misdated,
           bool_or(coalesce(method, '') NOT IN ('GET', 'HEAD', 'OPTIONS')) AS writes,
           min(first_time) AS first_time, max(last_time) AS last_time, earliest(first_seq, first_time) AS first_seq
    FROM decided GROUP BY 1, 2, 3, 4, 5, 6, 7
)
SELECT summed.*, hostile IS NOT NULL AS is_suspect
FROM (SELECT actor AS hostile FROM actors WHERE NOT vote) RIGHT JOIN summed ON actor = hostile
