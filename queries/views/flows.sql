/*
about = "Traffic summed by actor, phase, layer and destination."
materialize = true
history = [["task", "layer"], ["task", "layer", "phase", "destination"], ["layer", "destination"]]
[columns]
actor = "The run, or failing that the session."
layer = "As in `events`, with `unknown` for NULL."
destination = "The host, or failing that the address. For a VMM's counters, `(network)` or `(vsock)`."
first_time = "When the first event started."
last_time = "When the last event started."
events = "How many requests, connections, lookups and counters."
denied = "How many of them were denied."
bytes_out = "Bytes that left: denied traffic is not counted. NULL if no size is known."
bytes_in = "Bytes received."
*/
SELECT actor, run_id, phase,
       coalesce(layer, 'unknown') AS layer,
       coalesce(host, dst_ip, CASE WHEN protocol = 'vsock' THEN '(vsock)' ELSE '(network)' END) AS destination,
       min(time) AS first_time,
       max(time) AS last_time,
       count(*) AS events,
       count(*) FILTER (WHERE verdict = 'denied') AS denied,
       sum(bytes_out) FILTER (WHERE verdict IS DISTINCT FROM 'denied') AS bytes_out,
       sum(bytes_in) FILTER (WHERE verdict IS DISTINCT FROM 'denied') AS bytes_in
FROM traffic
WHERE kind IN ('http', 'connection', 'dns', 'counter')
GROUP BY 1, 2, 3, 4, 5
