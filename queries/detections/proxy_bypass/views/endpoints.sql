/*
about = "What each actor sent to each address and port, as a sensor or a firewall saw it. A VMM's counters have no endpoint, and the remote port of an inbound connection is left out."
materialize = true
*/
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
