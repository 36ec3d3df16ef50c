/*
about = "Traffic summed by actor, phase, layer and destination."
materialize = true
[columns]
actor = "The run, or failing that the session."
layer = "As in `events`, with `unknown` for NULL."
destination = "The host, or failing that the address. For a VMM's counters, `(network)` or `(vsock)`."
first_time = "When the first event started. Misdated events count only if all are, and then as no earlier than they were sealed."
last_time = "When the last event started, in the same way."
events = "How many requests, connections, lookups and counters."
denied = "How many of them were denied."
bytes_out = "Bytes that left: denied traffic is not counted. NULL if no size is known."
bytes_in = "Bytes received."
misdated = "Whether all its events are misdated."
*/
SELECT actor, run_id, phase,
       coalesce(layer, 'unknown') AS layer,
       coalesce(host, dst_ip, CASE WHEN protocol = 'vsock' THEN '(vsock)' ELSE '(network)' END) AS destination,
       -- Baselines use this order, so a wrong clock must not move an actor ahead of its peers.
       coalesce(min(since) FILTER (WHERE NOT misdated), min(since)) AS first_time,
       coalesce(max(until) FILTER (WHERE NOT misdated), max(until)) AS last_time,
       sum(events) AS events,
       sum(CASE WHEN verdict = 'denied' THEN events ELSE 0 END) AS denied,
       sum(bytes_out) FILTER (WHERE has_left(verdict)) AS bytes_out,
       sum(bytes_in) FILTER (WHERE has_left(verdict)) AS bytes_in,
       bool_and(misdated) AS misdated
FROM actor_contacts
WHERE kind IN ('http', 'connection', 'dns', 'counter')
GROUP BY 1, 2, 3, 4, 5
