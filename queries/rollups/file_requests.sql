/*
about = "Each run's requests whose path may name a repository's file, a shell script or an MCP server's package."
by_run = true
[columns]
first_seq = "The record of the first request."
has_left = "Whether they left the sandbox."
*/
SELECT run_id, client, slot, host, method, path, has_left(verdict) AS has_left,
       min(time) AS first_time, max(time) AS last_time, earliest(seq, time) AS first_seq
FROM client_events
WHERE kind = 'http' AND regexp_like(path, '/contents/|/repository/files/|\.(sh|ps1)$|mcp|@modelcontextprotocol/')
GROUP BY 1, 2, 3, 4, 5, 6, 7
