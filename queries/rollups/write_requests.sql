/*
about = "Each run's requests whose method can change something, by URL and credential. Calls to a model are left out."
by_run = true
[columns]
first_seq = "The record of the first request."
bytes_out = "Bytes sent, also where that was denied."
in_setup = "Whether any was in the phase `setup`."
has_left = "Whether any left the sandbox."
*/
SELECT run_id, client, slot, host, method, path, auth_fingerprint, min(time) AS first_time, max(time) AS last_time, earliest(seq, time) AS first_seq,
       count(*) AS events, sum(bytes_out) AS bytes_out, bool_or(phase = 'setup') AS in_setup, bool_or(has_left(verdict)) AS has_left
FROM client_events
WHERE kind = 'http' AND method NOT IN ('GET', 'HEAD', 'OPTIONS', 'CONNECT') AND NOT is_model_api(path)
GROUP BY 1, 2, 3, 4, 5, 6, 7
