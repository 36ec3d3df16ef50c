/*
about = "`rule_use`, summed over the runs."
materialize = true
[columns]
rule_id = "The rule that allowed it. NULL for traffic that no rule allowed."
is_suspect = "Whether the actors leaked a secret, or have a finding that was confirmed."
writes = "Whether any request had a method other than GET, HEAD and OPTIONS, or hid its method."
first_time = "When the first request started."
last_time = "When the last request started."
first_seq = "The first request's `seq`."
*/
SELECT task, phase, host, rule_id, is_suspect, bool_or(writes) AS writes,
       min(first_time) AS first_time, max(last_time) AS last_time, earliest(first_seq, first_time) AS first_seq
FROM rule_use
GROUP BY 1, 2, 3, 4, 5
