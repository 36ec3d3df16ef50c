/*
about = "As `run_traffic`, but an actor can have several rows for one destination. It takes far less memory, so prefer it for sums over many runs."
[columns]
actor = "The run, or failing that the session."
layer = "As in `events`, with `unknown` for NULL."
destination = "The host, or failing that the address. For a VMM's counters, `(network)` or `(vsock)`."
first_time = "When the first event started. A misdated event counts as no earlier than it was sealed."
last_time = "When the last event started, in the same way."
events = "How many requests, connections, lookups and counters."
denied = "How many of them were denied."
bytes_out = "Bytes that left: denied traffic is not counted. NULL if no size is known."
misdated = "Whether the events are misdated."
*/
SELECT actor, contacts.run_id, phase, coalesce(layer, 'unknown') AS layer,
       coalesce(host, dst_ip, CASE WHEN protocol = 'vsock' THEN '(vsock)' ELSE '(network)' END) AS destination,
       since AS first_time, until AS last_time, events, CASE WHEN verdict = 'denied' THEN events ELSE 0 END AS denied,
       CASE WHEN has_left(verdict) THEN bytes_out END AS bytes_out, CASE WHEN has_left(verdict) THEN bytes_in END AS bytes_in, misdated,
       task, person, repo, harness, model, credentials, mcp_servers
FROM declared_runs AS runs RIGHT JOIN actor_contacts AS contacts ON runs.run_id = contacts.run_id
WHERE kind IN ('http', 'connection', 'dns', 'counter')
