/*
about = "`writes` with their actors, and the last read of credentials before each."
materialize = true
*/
WITH after_reads AS (
    SELECT first_seq AS write_seq, first_value(what ORDER BY time DESC, what) AS read_before
    FROM writes JOIN credential_reads AS reads ON reads.actor = writes.actor
    WHERE time <= first_time AND to_unixtime(first_time) - to_unixtime(time) <= $read_seconds
    GROUP BY 1
)
SELECT writes.*, run_id, task, person, task_runs, vote, read_before, task_runs < $min_task_runs AS is_new_task,
       task_runs < $min_task_runs AND fleet_days < $learning_days AS is_learning, own_repo
FROM writes JOIN actor_history AS history ON history.actor = writes.actor LEFT JOIN after_reads ON write_seq = first_seq
