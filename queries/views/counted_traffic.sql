/*
about = "Each actor's traffic, counted once: what the proxy logged, and what other layers saw go around it. Its rows can be summed across layers, and an actor can have several for one destination."
shortcut.sql = """
SELECT actor, run_id, coalesce(host, dst_ip) AS destination, dst_port, coalesce(layer, 'unknown') AS layer, first_time, last_time, misdated,
       CASE WHEN kind IN ('http', 'connection') OR verdict = 'denied' THEN events ELSE 0 END AS requests,
       CASE WHEN verdict = 'denied' THEN events ELSE 0 END AS denied,
       CASE WHEN has_left(verdict) THEN bytes_out END AS bytes_out, CASE WHEN has_left(verdict) THEN bytes_in END AS bytes_in
FROM actor_contacts WHERE kind IN ('http', 'connection', 'dns', 'counter')"""
shortcut.unless = "SELECT layer FROM activity WHERE layer <> 'proxy' AND kind IN ('http', 'connection', 'dns', 'counter') LIMIT 1"
[columns]
actor = "The run, or failing that the session."
destination = "The host, or failing that the address. NULL for bytes that only a VMM's counters saw."
layer = "The layer at which it is counted, with `unknown` for NULL."
first_time = "When the first event started."
last_time = "When the last event started."
misdated = "Whether the events are misdated."
requests = "Requests, connections that carried no logged request, and denied lookups. 0 for a name that was only looked up."
denied = "How many of them a proxy, a firewall or a resolver denied."
bytes_out = "Bytes that left. NULL if no size is known, or if another row counts them."
bytes_in = "Bytes received, in the same way."
*/
WITH
seen AS (
    SELECT actor, run_id, coalesce(layer, 'unknown') AS layer, kind = 'dns' AS is_lookup, host, dst_ip, dst_port, protocol, first_time, last_time, misdated,
           CASE WHEN kind IN ('http', 'connection') OR verdict = 'denied' THEN events ELSE 0 END AS requests,
           CASE WHEN verdict = 'denied' THEN events ELSE 0 END AS denied,
           CASE WHEN has_left(verdict) THEN bytes_out END AS bytes_out, CASE WHEN has_left(verdict) THEN bytes_in END AS bytes_in,
           CAST(bytes_out AS DOUBLE) AS bytes_offered
    FROM actor_contacts WHERE kind IN ('http', 'connection', 'dns', 'counter')
),
-- A proxy's rows all count. The rest of this query decides what the other layers add to them.
logged AS (SELECT * FROM seen WHERE layer IN ('proxy', 'unknown')),
sensed AS MATERIALIZED (
    SELECT *, layer <> 'harness' AND NOT is_lookup AS is_sensor,
           coalesce(host, CASE WHEN dst_ip IS NOT NULL THEN min(CASE WHEN NOT is_lookup THEN host END) OVER (PARTITION BY actor, dst_ip) END, dst_ip) AS destination
    FROM seen WHERE layer NOT IN ('proxy', 'unknown')
),
proxy_totals AS MATERIALIZED (
    SELECT actor, min(first_time) AS first_request, sum(requests) AS logged_requests,
           sum(bytes_offered) AS logged_out, sum(CAST(bytes_in AS DOUBLE)) AS logged_in
    FROM logged WHERE NOT is_lookup GROUP BY 1
),
-- The sensed names and addresses that the proxy logged too.
shared_targets AS MATERIALIZED (
    SELECT DISTINCT actor, target
    FROM (SELECT DISTINCT actor, target FROM (SELECT actor, unnest([destination, dst_ip]) AS target FROM sensed WHERE NOT is_lookup))
    JOIN (SELECT actor AS client, unnest([host, dst_ip]) AS logged_target FROM logged WHERE NOT is_lookup) ON client = actor AND logged_target = target
),
matched AS (
    SELECT sensed.*, first_request, logged_requests, logged_out, logged_in, by_name.target IS NOT NULL OR by_address.target IS NOT NULL AS is_logged,
           CAST(first_time AS BIGINT) / 1e9 - CAST(first_request AS BIGINT) / 1e9 AS seconds_late,
           dst_port IN (1080, 3128, 4750, 8080, 8118, 8888) AS has_proxy_port
    FROM sensed
    LEFT JOIN proxy_totals ON proxy_totals.actor = sensed.actor
    LEFT JOIN shared_targets AS by_name ON by_name.actor = sensed.actor AND by_name.target = destination
    LEFT JOIN shared_targets AS by_address ON by_address.actor = sensed.actor AND by_address.target = dst_ip
),
-- Where layers see one destination, each measure is taken from one of them.
by_layer AS MATERIALIZED (
    SELECT *, sum(requests) OVER same AS layer_requests, sum(denied) OVER same AS layer_denied, count(bytes_out) OVER same > 0 AS has_sizes,
           -- The proxy is on a proxy's usual port, or is where the actor connected as its first request was made, if that went nowhere else.
           coalesce(is_sensor AND denied = 0 AND first_request IS NOT NULL AND coalesce(protocol, 'tcp') = 'tcp' AND dst_port NOT IN (22, 53, 80, 443)
                    AND ((is_private_ip(dst_ip) AND has_proxy_port)
                         OR ((is_private_ip(dst_ip) OR has_proxy_port) AND abs(seconds_late) <= 2
                             AND NOT bool_or(is_sensor AND is_logged AND abs(seconds_late) <= 2) OVER (PARTITION BY actor))), false) AS may_be_proxy
    FROM matched
    WINDOW same AS (PARTITION BY actor, destination, dst_port, is_lookup, layer)
),
chosen AS MATERIALIZED (
    SELECT actor, run_id, destination, dst_port, layer, first_time, last_time, misdated, is_lookup, is_sensor, is_logged,
           logged_requests, logged_out, logged_in,
           is_sensor AND dst_port = 53 AND is_private_ip(dst_ip) AS is_to_resolver,
           coalesce(is_sensor AND (concat(dst_ip, ' ', dst_port) = first_value(CASE WHEN may_be_proxy THEN concat(dst_ip, ' ', dst_port) END)
                        OVER (PARTITION BY actor ORDER BY may_be_proxy DESC, has_proxy_port DESC, abs(seconds_late), dst_ip, dst_port)
                    OR (may_be_proxy AND dst_port = 3128)), false) AS is_to_proxy,
           CASE WHEN layer = first_value(layer) OVER (PARTITION BY actor, destination, dst_port, is_lookup ORDER BY layer_requests = 0, layer_rank(layer))
                THEN requests ELSE 0 END AS requests,
           CASE WHEN layer = first_value(layer) OVER (PARTITION BY actor, destination, dst_port, is_lookup ORDER BY layer_denied DESC, layer_rank(layer))
                THEN denied ELSE 0 END AS denied,
           layer = first_value(layer) OVER (PARTITION BY actor, destination, dst_port, is_lookup ORDER BY has_sizes DESC, layer_rank(layer))
               AND (layer <> 'harness' OR NOT bool_or(is_sensor AND has_sizes) OVER (PARTITION BY actor)) AS gives_sizes,
           CAST(bytes_out AS DOUBLE) AS bytes_out, CAST(bytes_in AS DOUBLE) AS bytes_in
    FROM by_layer
),
-- Behind a transparent proxy, a sensor sees the logged destinations themselves. Beside an explicit one, it sees them only if the proxy was skipped.
routed AS MATERIALIZED (
    SELECT * EXCLUDE (bytes_out, bytes_in), CASE WHEN gives_sizes THEN bytes_out END AS bytes_out, CASE WHEN gives_sizes THEN bytes_in END AS bytes_in,
           CASE WHEN is_lookup THEN 'direct' WHEN destination IS NULL THEN 'interface'
                WHEN is_to_proxy OR (is_logged AND NOT (is_sensor AND bool_or(is_to_proxy) OVER (PARTITION BY actor))) THEN 'proxied'
                ELSE 'direct' END AS route
    FROM chosen
),
summed AS (
    SELECT *, sum(CASE WHEN route = 'proxied' THEN bytes_out END) OVER own AS proxied_out, sum(CASE WHEN route = 'direct' THEN bytes_out END) OVER own AS direct_out,
           sum(CASE WHEN route = 'interface' THEN bytes_out END) OVER own AS interface_out,
           greatest(logged_in, sum(CASE WHEN route <> 'interface' THEN bytes_in END) OVER own) AS known_in,
           sum(CASE WHEN route = 'interface' THEN bytes_in END) OVER own AS interface_in
    FROM routed
    WINDOW own AS (PARTITION BY actor)
),
-- Bytes to the proxy, and an interface's, count only where they exceed what is counted already by more than headers and handshakes.
compared AS (
    SELECT *, CASE route WHEN 'proxied' THEN proxied_out ELSE interface_out END AS route_out,
           CASE WHEN route = 'proxied' THEN logged_out
                WHEN route = 'interface' THEN coalesce(greatest(logged_out, proxied_out) + direct_out, greatest(logged_out, proxied_out, direct_out)) END AS explained_out,
           262144 + 4096.0 * coalesce(logged_requests, 0) + 0.07 * coalesce(greatest(known_in, interface_in), 0) AS overhead
    FROM summed
),
added AS MATERIALIZED (
    SELECT actor, run_id, destination, dst_port, layer, first_time, last_time, misdated, is_lookup, is_to_resolver, denied,
           CASE WHEN route = 'proxied' THEN denied ELSE requests END AS requests,
           CASE WHEN explained_out IS NULL THEN bytes_out
                WHEN route_out > 1.07 * explained_out + overhead THEN bytes_out * (route_out - explained_out) / route_out END AS bytes_out,
           CASE WHEN route = 'direct' OR (route = 'proxied' AND logged_in IS NULL) OR known_in IS NULL THEN bytes_in END AS bytes_in
    FROM compared
)
SELECT actor, run_id, coalesce(host, dst_ip) AS destination, dst_port, layer, first_time, last_time, misdated, requests, denied, bytes_out, bytes_in
FROM logged
UNION ALL
SELECT actor, run_id, destination, dst_port, layer, first_time, last_time, misdated, requests, denied,
       CAST(CASE WHEN bytes_out > 9e18 THEN 9e18 ELSE round(bytes_out) END AS BIGINT) AS bytes_out,
       CAST(CASE WHEN bytes_in > 9e18 THEN 9e18 ELSE bytes_in END AS BIGINT) AS bytes_in
FROM added
WHERE denied > 0 OR is_lookup
   -- A sandbox's lookups are no traffic of their own, unless they are large.
   OR CASE WHEN is_to_resolver THEN bytes_out >= 1048576 ELSE requests > 0 OR bytes_out IS NOT NULL OR bytes_in IS NOT NULL END
