/*
about = "Each run's requests that look like calls to a model's API, by host, and its tool calls."
by_run = true
[columns]
host = "The host, or failing that the address. NULL for tool calls."
dst_port = "The port, or 0 if it is unknown."
auth_fingerprint = "The credential that authenticated the first."
*/
SELECT run_id, client, slot,
       kind, CASE WHEN kind = 'http' THEN coalesce(host, dst_ip) END AS host, CASE WHEN kind = 'http' THEN coalesce(dst_port, 0) END AS dst_port,
       min(time) AS first_time, max(time) AS last_time, min(seq) AS min_seq, first_value(auth_fingerprint ORDER BY time, seq) AS auth_fingerprint
FROM client_events
WHERE kind = 'tool_call' OR (kind = 'http' AND call_id IS NULL AND is_model_api(path))
GROUP BY 1, 2, 3, 4, 5, 6
