/*
about = "Each request or connection that an allowlist judges, with its run's task. Connections to `proxy_endpoints` are left out."
[columns]
actor = "The run, or failing that the session."
process = "The program: as its source gave it, or from `request_processes`."
*/
SELECT traffic.origin, traffic.seq, time, actor, traffic.run_id, task, phase, host, dst_ip, dst_port, method, path, verdict,
       coalesce(traffic.process, sensed.process) AS process, received
FROM (SELECT actor AS proxy_client, dst_ip AS proxy_ip, dst_port AS proxy_port FROM proxy_endpoints) AS proxies
RIGHT JOIN (
    request_processes AS sensed
    RIGHT JOIN (declared_runs AS runs RIGHT JOIN traffic ON runs.run_id = traffic.run_id)
            ON sensed.seq = traffic.seq AND sensed.origin = traffic.origin
) ON proxy_client = actor AND proxy_ip = dst_ip AND proxy_port = dst_port
WHERE is_request(kind, layer, host, dst_ip, dst_port, verdict)
  AND (proxy_client IS NULL OR kind = 'http' OR layer = 'proxy' OR NOT has_left(verdict))
