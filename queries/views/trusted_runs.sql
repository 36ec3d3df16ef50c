/*
about = "The runs in `rule_use` that are not suspect."
materialize = true
columns.first_time = "When its first request there started."
*/
SELECT run_id, task, min(first_time) AS first_time FROM rule_use WHERE run_id IS NOT NULL AND NOT is_suspect GROUP BY 1, 2
