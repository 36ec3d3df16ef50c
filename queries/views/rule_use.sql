/*
about = "Traffic that the policy allowed and that left, summed by rule, run and host, over `usage_window`."
materialize = true
[columns]
window_start = "When the time that can be judged starts."
window_end = "The newest event."
rule_id = "The rule that allowed it. NULL for traffic that no rule allowed."
writes = "Whether any request had a method other than GET, HEAD and OPTIONS, or hid its method."
first_time = "When the first request started."
last_time = "When the last request started."
first_seq = "The first request's `seq`."
actor = "The run, or failing that the session."
*/
SELECT window_start, window_end, task, run_id, phase, host,
       CASE WHEN allowed AND has_left(verdict) THEN rule_id END AS rule_id,
       bool_or(coalesce(method, '') NOT IN ('GET', 'HEAD', 'OPTIONS')) AS writes,
       min(time) AS first_time, max(time) AS last_time, earliest(seq, time) AS first_seq, actor
FROM usage_window JOIN decisions ON time >= window_start AND is_misdated(time, received) = misdated
WHERE version IS NOT NULL
GROUP BY 1, 2, 3, 4, 5, 6, 7, actor
