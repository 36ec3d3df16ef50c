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
-- Leave out a sensor's view of a connection to the proxy, even where the proxy has a host name.
WHERE (kind = 'http' OR (kind = 'connection' AND (verdict IS NOT NULL OR (host IS NOT NULL AND NOT (
          coalesce(layer IN ('ebpf', 'vmm') AND dst_port NOT IN (22, 80, 443) AND is_private_ip(dst_ip), false))))))
  AND coalesce(host, dst_ip) IS NOT NULL
