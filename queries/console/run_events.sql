-- The events in `own`, each proxy request with the process that a sensor saw behind it.
SELECT seq, time, layer, kind, phase, host, dst_ip, dst_port, method, path, query, status, verdict, bytes_out, bytes_in,
       parent_pid, command, file, detail, raw, secrets IS NOT NULL AS is_masked,
       coalesce(process, its_process) AS process, coalesce(pid, its_pid) AS pid
FROM (SELECT seq AS request, process AS its_process, pid AS its_pid FROM behind) RIGHT JOIN own ON request = seq
