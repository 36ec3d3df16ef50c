-- DataFusion 55 cannot plan a field of `policy_decision` above two aliases of one column, hence `greatest`.
SELECT actor, run_id, task, phase, host, dst_ip, dst_port, method, verdict, is_misdated(time, received) AS misdated,
       time AS first_time, greatest(time, time) AS last_time, seq AS first_seq, 1 AS events, path, process
FROM requests
WHERE time >= $since AND time < $until AND ($any_task OR task = $task)
