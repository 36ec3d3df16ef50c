SELECT run_id, task, person, repo, coalesce(browsing, false) AS browsing FROM declared_runs WHERE $any_task OR task = $task
