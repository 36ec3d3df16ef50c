/*
about = "Everything that one run did, in order, across all layers."
parameters.run = { about = "the run's id, or a session's name" }
within = """
SELECT min(time) - INTERVAL '1 hour' AS since, max(coalesce(end_time, time)) + INTERVAL '1 hour' AS until
FROM traffic WHERE actor = $run"""
*/
WITH own AS (
    SELECT * FROM traffic WHERE actor = $run
    UNION ALL
    -- Where sandboxes share an address, only the connection that carried a request says whose it is.
    SELECT traffic.* FROM request_processes AS sensed JOIN traffic ON sensed.seq = traffic.seq AND sensed.origin = traffic.origin
    WHERE sensed.run_id = $run AND traffic.run_id IS NULL AND actor <> $run
)
SELECT time, own.seq, layer, kind, phase, coalesce(own.process, sensed.process) AS process, method,
       coalesce(host, dst_ip) AS destination, dst_port AS port,
       concat(path, '?' || nullif(query, ''), command, CASE WHEN kind = 'file_write' THEN file END,
              CASE WHEN kind IN ('connection', 'counter', 'dns', 'gap') THEN detail END) AS what,
       verdict, status, bytes_out, bytes_in
FROM request_processes AS sensed
RIGHT JOIN own ON sensed.seq = own.seq AND sensed.origin = own.origin
ORDER BY time, own.origin, own.seq
