/*
about = "The public hosts that each actor sent data to, beyond what it takes to ask for something. It works on tunnels, from sizes alone."
materialize = true
[columns]
actor = "The run, or failing that the session."
host = "The host, or failing that the address."
first_time = "When the first such request or connection started."
payload = "Bytes sent, less headers, handshakes and a share of what was received, by the layer that saw most. NULL if no size is known."
is_write = "Whether a POST, PUT or PATCH was seen, or a command that makes one."
write_requests = "How many POST, PUT and PATCH requests were seen."
in_setup = "Whether any was in the phase `setup`."
*/
WITH
summed AS (
    SELECT actor, coalesce(host, dst_ip) AS host, layer, phase, kind,
           CASE WHEN method IN ('POST', 'PUT', 'PATCH') THEN 'write' WHEN method <> 'CONNECT' THEN 'read' ELSE 'opaque' END AS sort,
           min(since) AS first_time, sum(events) AS events, sum(bytes_out) AS sent, coalesce(sum(bytes_in), 0) AS received
    FROM actor_contacts WHERE kind IN ('http', 'connection', 'counter') AND has_left(verdict)
    GROUP BY 1, 2, 3, 4, 5, 6
),
-- A client's handshake or a request's headers take up to 2 kB, and a server's handshake about 5 kB. What else comes back
-- takes requests and acknowledgements.
estimated AS (
    SELECT *, sent - CASE WHEN sort = 'write' THEN 400 * events + least(received / 20, 4000 * events)
                          WHEN kind = 'counter' THEN received / 10
                          ELSE 2000 * events + greatest(received - 5000 * events, 0) / 10 END AS payload
    FROM summed
),
by_layer AS MATERIALIZED (
    SELECT actor, host, min(first_time) AS first_time, sum(CASE WHEN payload < 0 THEN 0 ELSE payload END) AS payload,
           bool_or(sort = 'write') AS is_write, bool_or(phase = 'setup') AS in_setup, sum(events) FILTER (WHERE sort = 'write') AS write_requests
    FROM estimated WHERE sort = 'write' OR payload > 0 GROUP BY actor, host, layer
    UNION ALL
    SELECT actor, host, time, NULL, true, phase = 'setup', NULL FROM command_requests WHERE is_write AND has_left(verdict)
)
SELECT actor, host, min(first_time) AS first_time, max(payload) AS payload, bool_or(is_write) AS is_write, coalesce(bool_or(in_setup), false) AS in_setup,
       coalesce(max(write_requests), 0) AS write_requests
FROM by_layer WHERE NOT is_private_ip(host) AND NOT is_metadata(host) AND host <> 'localhost'
GROUP BY 1, 2
