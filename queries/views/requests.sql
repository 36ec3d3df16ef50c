/*
about = "Each request or connection that an allowlist judges, with its run's task."
[columns]
actor = "The run, or failing that the session."
process = "The program: as its source gave it, or from `request_processes`."
*/
SELECT traffic.origin, traffic.seq, time, actor, traffic.run_id, task, phase, host, dst_ip, dst_port, method, path, verdict,
       coalesce(traffic.process, sensed.process) AS process, received
FROM request_processes AS sensed
RIGHT JOIN (declared_runs AS runs RIGHT JOIN traffic ON runs.run_id = traffic.run_id)
        ON sensed.seq = traffic.seq AND sensed.origin = traffic.origin
WHERE is_request(kind, layer, host, dst_ip, dst_port, verdict)
