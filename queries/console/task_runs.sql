SELECT run_id AS id, coalesce(started >= $since AND started < $until AND part_of IS NULL, false) AS starts_inside
FROM declared_runs
WHERE task = $task
