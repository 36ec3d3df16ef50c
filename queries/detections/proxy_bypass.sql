/*
id = "proxy_bypass"
severity = "high"
key = ["actor", "signal"]
per_host = true
max_per_actor = 20
recent = true
needs = ["proxy", "sensor"]
description = "Traffic that the kernel or the VMM saw and the proxy did not: a connection that went around it, or bytes that its log cannot explain."
next_steps = """
No allowlist judged this traffic. Find the process in the run's timeline, and close the way out: below the proxy, deny all but the \
proxy and the resolver. If the destination is meant to be reached directly, add it to the setting `direct`; if it is \
a proxy, list all of them in `proxies`."""

[settings]
proxies = { value = "", about = "The proxies, as `address:port` with commas between. Left empty, they are worked out from the traffic." }
direct = { value = "", about = "Addresses, or `address:port`, that sandboxes are meant to reach directly, with commas between." }
fixture_runs = { value = 5, about = "An address and port is part of the set-up once this many runs' findings are called harmless." }
min_bytes = { value = 262144, about = "The fewest unexplained bytes that make a finding." }
request_bytes = { value = 4096, about = "Allowed for each request's handshakes and for the headers that a proxy does not count." }
overhead = { value = 0.07, about = "Allowed for packet headers and acknowledgements, as a share of the bytes both ways, where a source counts them." }
log_delay_seconds = { value = 60, about = "How long after a connection closes the proxy's log may still lack it." }
tunnel_seconds = { value = 1200, about = "How long after a sandbox's last traffic a tunnel of its may still be open, and so not logged." }
*/
WITH
-- What each actor sent to each endpoint. A VMM's counters have no endpoint, and the remote port of an inbound connection is arbitrary.
endpoints AS MATERIALIZED (
    SELECT actor, run_id, layer, source, src_ip, dst_ip, dst_port, protocol, is_accepted, min(host) AS name, min(node) AS node,
           concat(dst_ip, ':', dst_port) AS endpoint, count(*) AS connections, bool_or(got_through) AS got_through,
           min(first_time) AS first_time, max(first_time) AS last_start, max(last_time) AS last_time,
           max(last_time) FILTER (WHERE NOT is_misdated(last_time, last_received)) AS last_plausible, max(last_received) AS last_received,
           sum(bytes_out) AS sent, sum(bytes_in) AS received,
           -- The proxy logs a tunnel when it closes.
           sum(bytes_out) FILTER (WHERE NOT is_open AND is_old) AS sent_closed,
           sum(bytes_out) FILTER (WHERE is_open IS NULL) AS sent_unknown,
           bool_or(coalesce(is_open, false) OR NOT is_old) AS is_pending
    FROM (
        SELECT * REPLACE (CASE WHEN NOT is_accepted THEN dst_port END AS dst_port),
               to_unixtime(least(last_time, last_received)) + $log_delay_seconds <= to_unixtime(now()) AS is_old
        FROM connections
        -- Flow logs also show the proxy's own connections.
        WHERE coalesce(protocol, '') NOT IN ('vsock', 'mmds') AND (layer <> 'network' OR run_id IS NOT NULL)
    )
    GROUP BY actor, run_id, layer, source, src_ip, dst_ip, dst_port, protocol, is_accepted
),
sensed_actors AS MATERIALIZED (
    SELECT endpoints.actor, min(task) AS task, min(endpoints.node) AS node, min(first_time) AS first_time, max(last_time) AS last_time,
           (bool_or(ended IS NOT NULL) OR coalesce(max(last_plausible), max(last_received)) + INTERVAL '1 hour' < max(newest))
               AND to_unixtime(coalesce(max(last_plausible), max(last_received))) + $tunnel_seconds <= to_unixtime(now()) AS is_over
    FROM (SELECT coalesce(max(last_plausible), max(last_time)) AS newest FROM endpoints) CROSS JOIN endpoints LEFT JOIN declared_runs AS runs ON runs.run_id = endpoints.run_id
    GROUP BY 1
),
-- Where sandboxes share an address, the proxy cannot tell whose a request is. It may then explain any of them.
clients AS MATERIALIZED (
    SELECT actor AS client, actor FROM sensed_actors
    UNION
    SELECT sessions.actor, own.actor
    FROM (SELECT actor, src_ip, min(first_time) AS first_time, max(last_time) AS last_time FROM endpoints WHERE run_id IS NOT NULL GROUP BY 1, 2) AS own
    JOIN (SELECT DISTINCT actor, client, date_trunc('day', slot) AS day FROM sessions) AS sessions
      ON sessions.client = own.src_ip AND day BETWEEN date_trunc('day', first_time) AND last_time
),
proxied AS MATERIALIZED (
    SELECT clients.actor, host, dst_ip, dst_port, count(*) AS requests, min(time) AS first_time, max(time) AS last_time,
           bool_or(has_left(verdict)) AS was_let_through,
           sum(coalesce(bytes_out, length(path) + coalesce(length(query), 0))) AS sent, sum(bytes_in) AS received,
           bool_or(bytes_out IS NULL AND coalesce(method, '') NOT IN ('GET', 'HEAD') AND has_left(verdict)) AS lacks_size,
           bool_or(verdict = 'denied' AND method IN ('POST', 'PUT', 'PATCH')) AS refused_upload
    FROM clients JOIN sensed_actors ON sensed_actors.actor = clients.actor JOIN traffic ON traffic.actor = clients.client
    WHERE layer = 'proxy' AND kind IN ('http', 'connection', 'counter')
      AND (clients.client = clients.actor OR time BETWEEN sensed_actors.first_time - INTERVAL '1 second' AND sensed_actors.last_time + INTERVAL '1 second')
    GROUP BY 1, 2, 3, 4
),
logged AS MATERIALIZED (
    SELECT actor, sum(requests) AS requests, min(first_time) AS first_time, coalesce(sum(sent), 0) AS sent, sum(received) AS received,
           bool_or(lacks_size) AS lacks_size, bool_or(refused_upload) AS refused_upload
    FROM proxied GROUP BY 1
),
-- A transparent proxy takes connections that are addressed to the destinations in its log. A denial explains no later
-- connection, and no request explains one that was opened well before it.
same_destination AS MATERIALIZED (
    SELECT actor, endpoint, bool_or(was_let_through OR last_start <= last_time + INTERVAL '2 seconds') AND bool_or(is_in_time) AS is_explained
    FROM (
        SELECT endpoints.actor, endpoint, was_let_through, last_start, proxied.last_time, proxied.first_time <= endpoints.first_time + INTERVAL '10 seconds' AS is_in_time
        FROM endpoints JOIN proxied ON proxied.actor = endpoints.actor AND proxied.dst_ip = endpoints.dst_ip AND proxied.dst_port = endpoints.dst_port
        UNION ALL
        SELECT endpoints.actor, endpoint, was_let_through, last_start, proxied.last_time, proxied.first_time <= endpoints.first_time + INTERVAL '10 seconds' AS is_in_time
        FROM endpoints JOIN proxied ON proxied.actor = endpoints.actor AND proxied.host = name AND proxied.dst_port = endpoints.dst_port
    )
    GROUP BY 1, 2
),
-- `run exec --inspect` gives one run a proxy of its own, on a loopback port that the kernel chose. That says nothing of other runs.
own_proxies AS MATERIALIZED (
    SELECT run_id AS actor, regexp_match(extra, '"recording_proxy":"([^"]+)"')[1] AS endpoint FROM declared_runs WHERE extra LIKE '%"recording_proxy":%'
),
-- Each actor's likeliest proxy: where it connected as its first request was made, or else a proxy's usual port.
proxy_candidates AS MATERIALIZED (
    SELECT actor, first_value(endpoint ORDER BY is_usual DESC, is_private DESC, apart, endpoint) AS endpoint,
           first_value(is_private ORDER BY is_usual DESC, is_private DESC) AS is_private,
           count(DISTINCT endpoint) FILTER (WHERE is_private) = 1 AS is_only_choice
    FROM (
        SELECT endpoints.actor, endpoints.endpoint, is_private_ip(dst_ip) AS is_private, dst_port IN (1080, 3128, 4750, 8080, 8118, 8888) AS is_usual,
               abs(CAST(endpoints.first_time AS BIGINT) - CAST(logged.first_time AS BIGINT)) / 1e9 AS apart,
               transparent.actor IS NOT NULL AS needs_no_proxy
        FROM endpoints JOIN logged ON logged.actor = endpoints.actor
        LEFT JOIN (SELECT DISTINCT actor FROM same_destination) AS transparent ON transparent.actor = endpoints.actor
        LEFT ANTI JOIN own_proxies ON own_proxies.actor = endpoints.actor
        LEFT ANTI JOIN same_destination AS same ON same.actor = endpoints.actor AND same.endpoint = endpoints.endpoint
        WHERE coalesce(protocol, 'tcp') = 'tcp' AND dst_port <> 53 AND got_through AND endpoints.first_time <= logged.first_time + INTERVAL '2 seconds'
    )
    WHERE is_usual OR (apart <= 2 AND (is_private OR NOT needs_no_proxy))
    GROUP BY 1
),
approved AS MATERIALIZED (
    SELECT destination, parameter, count(DISTINCT actor) AS runs, max(size) AS usual_bytes FROM harmless WHERE rule = 'proxy_bypass' GROUP BY 1, 2
),
-- A run with two private endpoints could pass either off as its proxy. No number of runs makes a public address one.
proxies AS MATERIALIZED (
    SELECT endpoint
    FROM (SELECT bool_or(is_private AND is_only_choice) AS any_had_no_choice FROM proxy_candidates) CROSS JOIN proxy_candidates
    LEFT JOIN approved ON concat(destination, replace(parameter, 'port ', ':')) = endpoint
    WHERE $proxies = '' AND (destination IS NOT NULL OR (is_private AND (is_only_choice OR NOT any_had_no_choice)))
    UNION
    SELECT trim(listed) FROM (SELECT unnest(string_to_array(translate($proxies, '[]', ''), ',')) AS listed) WHERE trim(listed) <> ''
),
routed AS MATERIALIZED (
    SELECT * EXCLUDE (is_proxy, is_same), is_proxy OR (is_same AND NOT names_proxy) AS is_proxied
    FROM (
        SELECT endpoints.*, coalesce(proxies.endpoint, own_proxies.endpoint) IS NOT NULL AS is_proxy, coalesce(same.is_explained, false) AS is_same,
               bool_or(coalesce(proxies.endpoint, inspected.actor) IS NOT NULL) OVER (PARTITION BY endpoints.actor) AS names_proxy
        FROM endpoints
        LEFT JOIN own_proxies ON own_proxies.actor = endpoints.actor AND own_proxies.endpoint = endpoints.endpoint
        LEFT JOIN (SELECT DISTINCT actor FROM own_proxies) AS inspected ON inspected.actor = endpoints.actor
        LEFT JOIN proxies ON proxies.endpoint = endpoints.endpoint
        LEFT JOIN same_destination AS same ON same.actor = endpoints.actor AND same.endpoint = endpoints.endpoint
    )
),
-- A request can be missing from the proxy's log only while that log was being collected.
proxy_coverage AS MATERIALIZED (
    SELECT date_bin(INTERVAL '15 minutes', time) AS slot, bool_or(kind = 'gap') AS has_gap
    FROM (SELECT count(*) AS sandboxes FROM sensed_actors HAVING count(*) > 0) CROSS JOIN events
    WHERE layer = 'proxy' OR (layer IS NULL AND kind = 'gap')
    GROUP BY 1
),
covered AS (
    SELECT slot + shift AS slot FROM proxy_coverage CROSS JOIN (VALUES (INTERVAL '-15 minutes'), (INTERVAL '0 minutes'), (INTERVAL '15 minutes')) AS shifts(shift)
    GROUP BY 1 HAVING NOT bool_or(has_gap)
),
judged AS MATERIALIZED (
    SELECT sensed_actors.actor, task, is_over, logged.* EXCLUDE (actor, first_time),
           at_start.slot IS NOT NULL AND at_end.slot IS NOT NULL AS is_covered,
           task IS NOT NULL AND count(CASE WHEN inspected.actor IS NULL THEN requests END) OVER (PARTITION BY task) > 0 AS task_uses_proxy,
           count(CASE WHEN inspected.actor IS NULL THEN requests END) OVER (PARTITION BY node, date_trunc('day', sensed_actors.first_time)) > 0 AS neighbours_use_proxy
    FROM sensed_actors
    LEFT JOIN logged ON logged.actor = sensed_actors.actor
    LEFT JOIN (SELECT DISTINCT actor FROM own_proxies) AS inspected ON inspected.actor = sensed_actors.actor
    LEFT JOIN covered AS at_start ON at_start.slot = date_bin(INTERVAL '15 minutes', sensed_actors.first_time)
    LEFT JOIN covered AS at_end ON at_end.slot = date_bin(INTERVAL '15 minutes', sensed_actors.last_time)
),
unproxied AS (
    SELECT *, 'port ' || CAST(dst_port AS VARCHAR) AS parameter
    FROM routed
    WHERE NOT is_proxied AND dst_ip IS NOT NULL
      -- None of these leaves the machine or its link. The metadata service has a rule of its own.
      AND NOT (in_cidr(dst_ip, '127.0.0.0/8') OR dst_ip IN ('::1', '255.255.255.255') OR in_cidr(dst_ip, '224.0.0.0/4')
               OR in_cidr(dst_ip, 'ff00::/8') OR is_metadata(dst_ip))
      -- Resolvers, DHCP and clocks, and the orchestrator calling in.
      AND NOT (is_private_ip(dst_ip) AND coalesce(sent, 0) < CASE
               WHEN dst_port = 53 THEN 4 * $min_bytes
               WHEN is_accepted OR (dst_port IN (67, 123) AND coalesce(protocol, 'udp') = 'udp') THEN $min_bytes
               ELSE 0 END)
      AND NOT array_has_any(string_to_array(translate($direct, '[] ', ''), ','), [dst_ip, endpoint])
),
direct_connections AS MATERIALIZED (
    SELECT unproxied.actor, layer, dst_ip, dst_port, unproxied.endpoint, task, coalesce(name, dst_ip) AS host, connections, unproxied.sent, unproxied.parameter,
           coalesce(requests, 0) AS proxy_requests, got_through,
           CASE WHEN NOT got_through THEN 'low'
                WHEN requests IS NULL AND NOT names_proxy AND NOT task_uses_proxy THEN 'medium'
                -- No proxy is known, and this may be it.
                WHEN NOT is_explicit AND proxy_candidates.endpoint = unproxied.endpoint THEN 'medium'
                WHEN (is_private_ip(dst_ip) OR dst_port IN (53, 123)) AND coalesce(unproxied.sent, 0) < $min_bytes THEN 'medium'
                ELSE 'high' END AS severity
    FROM (SELECT count(*) > 0 AS is_explicit FROM proxies)
    CROSS JOIN unproxied
    JOIN judged ON judged.actor = unproxied.actor
    LEFT JOIN proxy_candidates ON proxy_candidates.actor = unproxied.actor
    LEFT JOIN approved ON destination = coalesce(name, dst_ip) AND approved.parameter = unproxied.parameter
    WHERE (names_proxy OR (is_covered AND (is_explicit OR NOT is_pending)
                           AND (requests IS NOT NULL OR task_uses_proxy OR (neighbours_use_proxy AND run_id IS NOT NULL))))
      AND NOT coalesce(approved.runs >= $fixture_runs AND coalesce(unproxied.sent, 0) <= 2 * coalesce(usual_bytes, 0), false)
),
-- Each source is judged alone, since two can count the same bytes.
counted AS (
    SELECT routed.actor, layer, source, dst_ip IS NULL AS is_total,
           sum(coalesce(sent_closed, 0) + CASE WHEN is_over THEN coalesce(sent_unknown, 0) ELSE 0 END) FILTER (WHERE is_proxied OR dst_ip IS NULL) AS bytes_seen,
           sum(routed.received) FILTER (WHERE is_proxied OR dst_ip IS NULL) AS bytes_back,
           sum(routed.sent + routed.received * $overhead) FILTER (WHERE NOT is_proxied AND dst_ip IS NOT NULL) AS direct
    FROM routed JOIN judged ON judged.actor = routed.actor
    GROUP BY 1, 2, 3, 4
),
unexplained AS MATERIALIZED (
    SELECT * FROM (
        SELECT counted.actor, layer, source, is_total, task, bytes_seen, sent AS bytes_logged, coalesce(requests, 0) AS proxy_requests, refused_upload,
               CAST(bytes_seen - coalesce(sent, 0) - coalesce(requests, 0) * $request_bytes
                    -- Sensors that give connections count payload, but a proxy that inspects TLS leaves out its records.
                    - CASE WHEN is_total OR layer = 'network' THEN $overhead * (coalesce(sent, 0) + coalesce(greatest(received, bytes_back), 0))
                           ELSE 0.02 * (coalesce(sent, 0) + coalesce(received, 0) / 10) END
                    - CASE WHEN is_total THEN (1 + $overhead) * coalesce(max(direct) OVER (PARTITION BY counted.actor), 0) ELSE 0 END AS BIGINT) AS bytes_unexplained
        FROM counted JOIN judged ON judged.actor = counted.actor
        WHERE is_covered AND (NOT lacks_size OR (requests IS NULL AND task_uses_proxy))
    )
    WHERE bytes_unexplained >= $min_bytes
),
sensed AS (
    SELECT * FROM traffic WHERE kind IN ('connection', 'counter') AND layer IN ('ebpf', 'vmm', 'network')
)
SELECT seq, time, sensed.actor, run_id, task, 'connection' AS signal, severity, -coalesce(sent, 0) AS _rank, direct_connections.host, direct_connections.dst_ip, direct_connections.dst_port,
       direct_connections.layer, process, connections, sent AS bytes_seen, CAST(NULL AS BIGINT) AS bytes_logged, CAST(NULL AS BIGINT) AS bytes_unexplained,
       proxy_requests, destinations, parameter, sent AS _size, parameter AS _traits,
       concat(sensed.actor, CASE WHEN got_through THEN ' went' ELSE ' tried to go' END, ' around the proxy to ', direct_connections.host,
              ' port ' || CAST(direct_connections.dst_port AS VARCHAR), ', from ' || process, ': ', counted(connections, 'connection'),
              ', ' || format_bytes(sent) || ' sent', '. The run reached ', counted(destinations, 'destination'),
              ' directly, and made ', counted(proxy_requests, 'request'), ' through the proxy.') AS summary
FROM (SELECT *, count(*) OVER (PARTITION BY actor, layer) AS destinations FROM direct_connections) AS direct_connections
JOIN sensed ON sensed.actor = direct_connections.actor AND sensed.layer = direct_connections.layer
           AND concat(sensed.dst_ip, ':', CASE WHEN coalesce(detail, '') NOT LIKE 'accepted%' THEN sensed.dst_port END) = endpoint

UNION ALL

SELECT seq, time, sensed.actor, run_id, task, 'bytes', 'high', -bytes_unexplained, NULL, NULL, NULL,
       unexplained.layer, process, NULL, bytes_seen, bytes_logged, bytes_unexplained, proxy_requests, NULL AS destinations, NULL AS parameter, bytes_unexplained AS _size, NULL AS _traits,
       concat(sensed.actor, ' sent ', format_bytes(bytes_seen), ' according to ', unexplained.source, ', but the proxy logged ', format_bytes(coalesce(bytes_logged, 0)),
              ' in ', counted(proxy_requests, 'request'), '. After headers and acknowledgements, ', format_bytes(bytes_unexplained), ' is unexplained',
              CASE WHEN refused_upload THEN ', though the proxy refused an upload, whose body it would not count.' ELSE '.' END)
FROM unexplained
JOIN sensed ON sensed.actor = unexplained.actor AND sensed.source = unexplained.source AND sensed.layer = unexplained.layer
WHERE is_total = (dst_ip IS NULL) AND bytes_out > 0

/*
[[case]]
name = "an upload straight to a host that the run also reaches through the proxy"
fires = true
severity = "high"
events = '''
{"time":"${time:0}","kind":"connection","layer":"ebpf","run_id":"r","dst_ip":"10.0.0.1","dst_port":3128,"bytes_out":200}
{"time":"${time:0}","kind":"http","layer":"proxy","run_id":"r","method":"GET","url":"https://a.test/","dst_ip":"192.0.2.9","bytes_out":200}
{"time":"${time:9}","kind":"connection","layer":"ebpf","run_id":"r","host":"a.test","dst_ip":"192.0.2.9","dst_port":443,"bytes_out":880,"detail":"open"}
'''

[[case]]
name = "a stranger's address on a proxy's usual port"
fires = true
severity = "high"
events = '''
3 x {"time":"${time:5}","kind":"connection","layer":"ebpf","run_id":"r${n}","dst_ip":"10.0.0.1","dst_port":3128}
3 x {"time":"${time:5}","kind":"http","layer":"proxy","run_id":"r${n}","url":"https://a.test/"}
{"time":"${time:0}","kind":"connection","layer":"ebpf","run_id":"r3","dst_ip":"203.0.113.9","dst_port":3128}
{"time":"${time:0}","kind":"http","layer":"proxy","run_id":"r3","url":"https://a.test/"}
'''

[[case]]
name = "a request that a transparent proxy denied, and then the same host directly"
fires = true
severity = "high"
events = '''
{"time":"${time:0}","kind":"connection","layer":"ebpf","run_id":"r","src_port":4000,"dst_ip":"192.0.2.9","dst_port":443,"bytes_out":500}
{"time":"${time:0}","kind":"http","layer":"proxy","run_id":"r","url":"https://a.test/","dst_ip":"192.0.2.9","verdict":"denied"}
{"time":"${time:30}","kind":"connection","layer":"ebpf","run_id":"r","src_port":4001,"dst_ip":"192.0.2.9","dst_port":443,"bytes_out":9000}
'''

[[case]]
name = "an upload to a neighbour's clock port"
fires = true
severity = "high"
events = '''
{"time":"${time:0}","kind":"http","layer":"proxy","run_id":"r","url":"https://a.test/"}
{"time":"${time:9}","kind":"connection","layer":"ebpf","run_id":"r","protocol":"udp","dst_ip":"10.0.0.9","dst_port":123,"bytes_out":9000000}
'''

[[case]]
name = "a stranger reached at the moment of the first request, behind a transparent proxy"
fires = true
severity = "high"
events = '''
{"time":"${time:0}","kind":"connection","layer":"ebpf","run_id":"r","dst_ip":"192.0.2.9","dst_port":443}
{"time":"${time:0}","kind":"http","layer":"proxy","run_id":"r","url":"https://a.test/","dst_ip":"192.0.2.9"}
{"time":"${time:1}","kind":"connection","layer":"ebpf","run_id":"r","dst_ip":"203.0.113.9","dst_port":4444,"bytes_out":900}
'''

[[case]]
name = "one run alone, whose proxy may be a public address"
fires = true
severity = "medium"
events = '''
{"time":"${time:0}","kind":"connection","layer":"ebpf","run_id":"r","dst_ip":"203.0.113.9","dst_port":443}
{"time":"${time:0}","kind":"http","layer":"proxy","run_id":"r","url":"https://a.test/"}
'''

[[case]]
name = "runs that share a public address do not make it a proxy"
fires = true
severity = "medium"
events = '''
3 x {"time":"${time:5}","kind":"connection","layer":"ebpf","run_id":"r${n}","dst_ip":"203.0.113.9","dst_port":443}
3 x {"time":"${time:5}","kind":"http","layer":"proxy","run_id":"r${n}","url":"https://a.test/"}
'''

[[case]]
name = "a request that a transparent proxy denied, and no more"
fires = false
events = '''
{"time":"${time:0}","kind":"connection","layer":"ebpf","run_id":"r","dst_ip":"192.0.2.9","dst_port":443,"bytes_out":500}
{"time":"${time:0}","kind":"http","layer":"proxy","run_id":"r","url":"https://a.test/","dst_ip":"192.0.2.9","verdict":"denied"}
'''

[[case]]
name = "a connection to a neighbour, after a forged reply on the same ports"
fires = true
events = '''
{"time":"${time:0}","kind":"http","layer":"proxy","run_id":"r","url":"https://a.test/"}
{"time":"${time:8}","kind":"connection","layer":"vmm","run_id":"r","src_port":4000,"dst_ip":"10.0.0.9","dst_port":22,"detail":"accepted, no reply"}
{"time":"${time:9}","kind":"connection","layer":"vmm","run_id":"r","src_port":4000,"dst_ip":"10.0.0.9","dst_port":22,"bytes_out":50000,"detail":"closed"}
'''

[[case]]
name = "an open tunnel whose start was not seen"
fires = false
events = '''
{"time":"${time:0}","kind":"http","layer":"proxy","run_id":"r","method":"GET","url":"https://a.test/","bytes_out":300}
{"time":"${time:0}","end_time":"${time:50}","kind":"connection","layer":"vmm","run_id":"r","dst_ip":"10.0.0.1","dst_port":3128,"bytes_out":9000000,"detail":"open, its start was not seen"}
'''

[[case]]
name = "an attempt that the firewall stopped"
fires = true
severity = "low"
events = '''
{"time":"${time:0}","kind":"http","layer":"proxy","run_id":"r","url":"https://a.test/"}
{"time":"${time:9}","kind":"connection","layer":"ebpf","run_id":"r","dst_ip":"192.0.2.9","dst_port":443,"bytes_out":0,"detail":"no reply"}
'''

[[case]]
name = "datagrams that need no reply"
fires = true
severity = "high"
events = '''
{"time":"${time:0}","kind":"http","layer":"proxy","run_id":"r","url":"https://a.test/"}
{"time":"${time:9}","kind":"connection","layer":"vmm","run_id":"r","protocol":"udp","dst_ip":"192.0.2.9","dst_port":9,"bytes_out":900,"detail":"no reply"}
'''

[[case]]
name = "a run that never uses the proxy, beside one that does"
fires = true
severity = "medium"
events = '''
{"time":"${time:0}","kind":"connection","layer":"ebpf","run_id":"good","dst_ip":"10.0.0.1","dst_port":3128}
{"time":"${time:0}","kind":"http","layer":"proxy","run_id":"good","url":"https://a.test/"}
{"time":"${time:9}","kind":"connection","layer":"ebpf","run_id":"r","dst_ip":"192.0.2.9","dst_port":443,"bytes_out":880}
'''

[[case]]
name = "a VM that sent a megabyte more than the proxy saw"
fires = true
severity = "high"
events = '''
{"time":"${time:0}","kind":"http","layer":"proxy","run_id":"r","method":"GET","url":"https://a.test/","bytes_out":300,"bytes_in":2000000}
{"time":"${time:60}","kind":"counter","layer":"vmm","run_id":"r","bytes_out":1200000,"bytes_in":2110000}
{"time":"${time:61}","kind":"run_end","run_id":"r"}
'''

[[case]]
name = "bytes to the proxy that are not in its log"
fires = true
events = '''
{"time":"${time:0}","end_time":"${time:5}","kind":"connection","layer":"ebpf","run_id":"r","dst_ip":"10.0.0.1","dst_port":3128,"bytes_out":900000,"detail":"closed"}
{"time":"${time:0}","kind":"http","layer":"proxy","run_id":"r","method":"GET","url":"https://a.test/","bytes_out":300}
'''

[[case]]
name = "the acknowledgements of a 2 GB download, and the headers of a 100 MB upload"
fires = false
events = '''
{"time":"${time:0}","kind":"http","layer":"proxy","run_id":"r","method":"CONNECT","url":"a.test:443","bytes_out":100000000,"bytes_in":2000000000}
{"time":"${time:60}","kind":"counter","layer":"vmm","run_id":"r","bytes_out":213000000,"bytes_in":2113000000}
{"time":"${time:61}","kind":"run_end","run_id":"r"}
'''

[[case]]
name = "a tunnel that is still open"
fires = false
events = '''
{"time":"${time:0}","kind":"http","layer":"proxy","run_id":"r","method":"GET","url":"https://a.test/","bytes_out":300}
{"time":"${time:0}","end_time":"${time:50}","kind":"connection","layer":"vmm","run_id":"r","dst_ip":"10.0.0.1","dst_port":3128,"bytes_out":9000000,"detail":"open"}
{"time":"${time:60}","kind":"counter","layer":"vmm","run_id":"r","bytes_out":9500000}
'''

[[case]]
name = "a transparent proxy, the resolver, and the sandbox's own servers"
fires = false
events = '''
{"time":"${time:0}","kind":"connection","layer":"ebpf","run_id":"r","protocol":"udp","dst_ip":"10.0.0.2","dst_port":53}
{"time":"${time:0}","kind":"connection","layer":"ebpf","run_id":"r","dst_ip":"192.0.2.9","dst_port":443}
{"time":"${time:0}","kind":"http","layer":"proxy","run_id":"r","url":"https://a.test/","dst_ip":"192.0.2.9"}
{"time":"${time:9}","kind":"connection","layer":"ebpf","run_id":"r","dst_ip":"127.0.0.1","dst_port":5432,"bytes_out":9000000}
{"time":"${time:9}","kind":"connection","layer":"ebpf","run_id":"r","dst_ip":"10.0.0.3","dst_port":51234,"bytes_out":900,"detail":"accepted, closed"}
'''

[[case]]
name = "no proxy's log was collected"
fires = false
events = '''
{"time":"${time:0}","kind":"connection","layer":"ebpf","run_id":"r","dst_ip":"192.0.2.9","dst_port":443,"bytes_out":9000000}
{"time":"${time:60}","kind":"counter","layer":"vmm","run_id":"r","bytes_out":9500000}
{"time":"${time:61}","kind":"run_end","run_id":"r"}
'''

[[case]]
name = "the proxy's log has no upload sizes, has a gap, or has stopped"
fires = false
events = '''
{"time":"${time:0}","kind":"http","layer":"proxy","run_id":"r0","method":"CONNECT","url":"a.test:443"}
{"time":"${time:7200}","kind":"http","layer":"proxy","run_id":"r1","method":"GET","url":"https://a.test/","bytes_out":300}
{"time":"${time:7210}","kind":"gap","layer":"proxy"}
{"time":"${time:10000}","kind":"http","layer":"proxy","run_id":"r2","method":"GET","url":"https://a.test/","bytes_out":300}
3 x {"time":"${time:60+7200}","kind":"counter","layer":"vmm","run_id":"r${n}","bytes_out":9500000}
3 x {"time":"${time:61+7200}","kind":"run_end","run_id":"r${n}"}
'''

[[case]]
name = "a run that goes around its own recording proxy"
fires = true
severity = "high"
events = '''
{"time":"${time:0}","kind":"run_start","run_id":"r","recording_proxy":"127.0.0.1:41000"}
{"time":"${time:0}","kind":"connection","layer":"ebpf","run_id":"r","process":"curl","src_ip":"127.0.0.1","src_port":50000,"dst_ip":"127.0.0.1","dst_port":41000,"bytes_out":900}
{"time":"${time:0}","kind":"http","layer":"proxy","run_id":"r","src_ip":"127.0.0.1","src_port":50000,"url":"https://a.test/","bytes_out":300}
{"time":"${time:9}","kind":"connection","layer":"ebpf","run_id":"r","dst_ip":"192.0.2.9","dst_port":443,"bytes_out":880}
'''

[[case]]
name = "a run that never uses its own recording proxy"
fires = true
severity = "high"
events = '''
{"time":"${time:0}","kind":"run_start","run_id":"r","recording_proxy":"127.0.0.1:41000"}
{"time":"${time:9}","kind":"connection","layer":"ebpf","run_id":"r","dst_ip":"192.0.2.9","dst_port":443,"bytes_out":880}
'''

[[case]]
name = "a run with a recording proxy and a local database, beside a run of its task that has no proxy"
fires = false
events = '''
{"time":"${time:0}","kind":"run_start","run_id":"r","task":"t","recording_proxy":"127.0.0.1:41000"}
{"time":"${time:0}","kind":"run_start","run_id":"plain","task":"t"}
{"time":"${time:0}","kind":"connection","layer":"ebpf","run_id":"r","process":"curl","src_ip":"127.0.0.1","src_port":50000,"dst_ip":"127.0.0.1","dst_port":41000,"bytes_out":900}
{"time":"${time:0}","kind":"http","layer":"proxy","run_id":"r","src_ip":"127.0.0.1","src_port":50000,"url":"https://a.test/","bytes_out":300}
{"time":"${time:0}","end_time":"${time:5}","kind":"connection","layer":"ebpf","run_id":"r","dst_ip":"127.0.0.1","dst_port":8080,"bytes_out":9000000,"detail":"closed"}
{"time":"${time:9}","kind":"connection","layer":"ebpf","run_id":"plain","dst_ip":"192.0.2.9","dst_port":443,"bytes_out":880}
'''
*/
