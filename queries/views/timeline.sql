/*
about = "The main columns of `traffic`, as a story: each event under its tool call and its process. Select one `actor`, and order by `position`."
[columns]
actor = "The run, or failing that the session."
process = "The program: as its source gave it, or from `request_processes`."
call_id = "The tool call: as it was sealed, or from `event_calls`."
call_seq = "The record of that tool call."
depth = "0 outside any call and for a call itself, 1 under a call, and 2 under a process of that call."
position = "Its place in the actor's timeline, from 1."
is_folded = "Whether other rows stand for it: a connection to a proxy that carried requests, a lookup that was used within a minute, or an execution of Tollbook's hook."
is_masked = "Whether anything in it was masked."
lookups = "How many lookups are folded into it."
*/
WITH
linked AS (
    SELECT actor, origin, seq, time, layer, kind, phase, src_ip, src_port, host, dst_ip, dst_port, method, path, query, status, verdict,
           bytes_out, bytes_in, parent_pid, tool, command, file, detail, raw, secrets IS NOT NULL AS is_masked,
           coalesce(process, sensed_process) AS process, coalesce(pid, sensed_pid) AS pid, coalesce(call_id, told_call) AS call_id,
           carrier_seq IS NOT NULL AS has_requests
    FROM (SELECT DISTINCT sensor_origin AS carrier_origin, sensor_seq AS carrier_seq FROM request_processes)
    RIGHT JOIN (
        (SELECT origin AS told_origin, seq AS told_seq, call_id AS told_call FROM event_calls)
        RIGHT JOIN (
            (SELECT origin AS sensed_origin, seq AS sensed_seq, process AS sensed_process, pid AS sensed_pid FROM request_processes)
            RIGHT JOIN traffic ON sensed_seq = seq AND sensed_origin = origin
        ) ON told_seq = seq AND told_origin = origin
    ) ON carrier_seq = seq AND carrier_origin = origin
),
related AS (
    SELECT *,
           min(CASE WHEN kind = 'tool_call' AND call_id IS NOT NULL THEN seq END) OVER (PARTITION BY actor, call_id) AS call_seq,
           min(CASE WHEN kind = 'tool_call' AND call_id IS NOT NULL THEN time END) OVER (PARTITION BY actor, call_id) AS call_time,
           min(CASE WHEN kind = 'exec' AND call_id IS NOT NULL AND pid IS NOT NULL THEN time END) OVER (PARTITION BY actor, call_id, pid) AS exec_time,
           -- A connection has several reports, and later ones are counters.
           layer = 'ebpf' AND kind IN ('connection', 'counter')
               AND bool_or(has_requests) OVER (PARTITION BY actor, src_ip, src_port, dst_ip, dst_port) AS is_to_proxy,
           min(CASE WHEN kind IN ('http', 'connection') AND host IS NOT NULL AND NOT has_requests THEN time END)
               OVER (PARTITION BY actor, host ORDER BY time DESC, kind = 'dns' ROWS UNBOUNDED PRECEDING) AS used_at
    FROM linked
),
folded AS (
    SELECT *, coalesce(kind = 'dns' AND used_at <= time + INTERVAL '1 minute' AND NOT is_masked AND has_left(verdict), false) AS is_used_lookup
    FROM related
)
SELECT * EXCLUDE (has_requests, call_time, exec_time, is_to_proxy, used_at, is_used_lookup),
       CASE WHEN call_seq IS NULL OR kind = 'tool_call' THEN 0 WHEN kind = 'exec' OR exec_time IS NULL THEN 1 ELSE 2 END AS depth,
       row_number() OVER (PARTITION BY actor ORDER BY coalesce(call_time, time), call_seq NULLS FIRST, kind <> 'tool_call', coalesce(exec_time, time),
                                                      CASE WHEN exec_time IS NOT NULL THEN pid END, kind <> 'exec', time, kind <> 'connection', origin, seq) AS position,
       is_used_lookup OR coalesce(is_to_proxy, false)
           OR coalesce(kind = 'exec' AND regexp_like(command, '^([/\w]*sh -l?c \x27)?[/\w.-]*tollbook hook [a-z-]+( \|\| true\x27)?$'), false) AS is_folded,
       CASE WHEN kind IN ('http', 'connection') AND used_at = time
            THEN nullif(sum(CAST(is_used_lookup AS INT)) OVER (PARTITION BY actor, host, used_at), 0) END AS lookups
FROM folded
