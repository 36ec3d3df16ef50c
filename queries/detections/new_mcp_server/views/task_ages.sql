/*
about = "`actor_history`, with whether each actor's task was still new."
*/
SELECT *, task_runs < CASE WHEN task_days < $learning_days THEN $min_task_runs ELSE $few_task_runs END AS is_new_task FROM actor_history
