/*
about = "A row for each connection that a sensor or a firewall saw, with its reports summed. An actor's connections with the same addresses and ports share a row. A VMM's counters make one row for each actor, with no addresses."
[columns]
actor = "The run, or failing that the session."
first_time = "When its first report starts."
last_time = "When its last report ends."
is_accepted = "Whether the other side opened it."
is_open = "Whether it was still open when it was last reported. NULL if its source does not say."
got_through = "False if it was denied, or failed with nothing sent."
last_received = "When its last report was sealed."
*/
SELECT actor, run_id, layer, source, min(node) AS node, min(process) AS process, protocol, src_ip, src_port, min(host) AS host, dst_ip, dst_port,
       min(time) AS first_time,
       max(coalesce(end_time, time)) AS last_time,
       sum(bytes_out) FILTER (WHERE has_left(verdict)) AS bytes_out,
       sum(bytes_in) AS bytes_in,
       -- A guest can forge the reply to a handshake before it opens a connection of its own on the same ports.
       coalesce(bool_or(detail LIKE 'accepted%') AND bool_and(detail LIKE 'accepted%' OR detail LIKE '%start was not seen%'), false) AS is_accepted,
       last_value(CASE WHEN detail LIKE 'open%' OR detail LIKE 'accepted, open%' THEN true WHEN end_time IS NOT NULL AND dst_ip IS NOT NULL THEN false END ORDER BY time, origin, seq) AS is_open,
       bool_or(has_left(verdict) AND (coalesce(detail, '') NOT IN ('failed', 'refused', 'no reply') OR coalesce(bytes_out, 0) > 0)) AS got_through,
       max(received) AS last_received
FROM traffic
WHERE kind IN ('connection', 'counter') AND layer IN ('ebpf', 'vmm', 'network')
GROUP BY actor, run_id, layer, source, protocol, src_ip, src_port, dst_ip, dst_port
