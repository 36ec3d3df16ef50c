/*
about = "Everything that one run did, in order, across all layers. Each tool call is followed by its processes and their requests."
parameters.run = { about = "the run's id, or a session's name" }
parameters.unfold = { value = false, about = "also show the lookups and the connections to a proxy that other rows stand for" }
optional_columns = ["call_id", "lookups", "kind", "method", "port", "phase", "status", "layer", "bytes_in", "seq"]
# A session's name ends in the time that it began, and it lasts a day at most.
within = """
SELECT coalesce(min(time), min(began)) - INTERVAL '1 hour' AS since,
       coalesce(max(greatest(time, end_time)), min(began) + INTERVAL '1 day') + INTERVAL '1 hour' AS until
FROM (SELECT TRY_CAST(replace(right($run, 17), 'Z', ':00Z') AS TIMESTAMPTZ) AS began)
LEFT JOIN (SELECT time, end_time FROM events WHERE run_id = $run) ON true"""
*/
SELECT time, seq, layer, kind, phase, process, method, coalesce(host, dst_ip) AS destination, dst_port AS port,
       -- It repeats the method and any port that a URL would not imply, since a narrow screen leaves out those columns.
       concat_ws(' ', method, nullif(concat(path, '?' || nullif(query, '')), ''), command,
                 CASE WHEN kind = 'file_write' OR (kind = 'tool_call' AND command IS NULL) THEN file END,
                 CASE WHEN kind <> 'dns' AND (path IS NULL OR dst_port NOT IN (80, 443)) THEN 'port ' || CAST(dst_port AS VARCHAR) END,
                 CASE WHEN kind IN ('connection', 'counter', 'dns', 'gap') OR method = 'CONNECT' THEN detail END) AS what,
       verdict, status, bytes_out, bytes_in,
       concat(CASE depth WHEN 1 THEN '└ ' WHEN 2 THEN '· └ ' END, CASE WHEN kind = 'tool_call' THEN coalesce(tool, kind) ELSE kind END) AS step,
       call_id, lookups
FROM timeline
WHERE actor = $run AND ($unfold OR NOT is_folded)
ORDER BY position
