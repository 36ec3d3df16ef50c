/*
about = "Traffic that the policy allowed and that left, summed by rule, run and host, where any of it is in `usage_window`."
[columns]
window_start = "When the time that can be judged starts."
window_end = "The newest event."
rule_id = "The rule that allowed it. NULL for traffic that no rule allowed."
writes = "Whether any request had a method other than GET, HEAD and OPTIONS, or hid its method."
first_time = "When the first request started."
last_time = "When the last request started."
first_seq = "The first request's `seq`."
actor = "The run, or failing that the session."
is_suspect = "Whether the actor leaked a secret, or has a finding that was confirmed."
*/
SELECT window_start, window_end, task, run_id, phase, host, rule_id, writes, first_time, last_time, first_seq, actor, is_suspect
FROM usage_window JOIN policy_uses AS uses ON last_time >= window_start AND uses.misdated = usage_window.misdated
