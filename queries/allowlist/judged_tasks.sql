-- The tasks that `broad_allowlist` can judge: `$min_runs` of their runs came after a rule that they are granted was added.
WITH numbered AS (SELECT task, first_time, row_number() OVER (PARTITION BY task ORDER BY first_time DESC) AS newest FROM trusted_runs)
SELECT count(DISTINCT task) AS count
FROM policy_rules JOIN (SELECT task, first_time FROM numbered WHERE newest = $min_runs AND task IS NOT NULL) ON added <= first_time
WHERE in_force_until IS NULL AND effect = 'allow' AND (tasks IS NULL OR array_has(tasks, task))
