/*
about = "A connection that went around the proxy, or tried to."
suspects = "SELECT actor FROM direct_connections"
*/
SELECT seq, time, sensed.actor, run_id, task, 'connection' AS signal, severity, direct.host, direct.dst_ip, direct.dst_port,
       direct.layer, process, connections, sent AS bytes_seen, proxy_requests, destinations, parameter,
       -coalesce(sent, 0) AS _rank, sent AS _size, parameter AS _traits,
       concat(sensed.actor, CASE WHEN got_through THEN ' went' ELSE ' tried to go' END, ' around the proxy to ', direct.host,
              ' port ' || CAST(direct.dst_port AS VARCHAR), ', from ' || process, ': ', counted(connections, 'connection'),
              ', ' || format_bytes(sent) || ' sent', '. The run reached ', counted(destinations, 'destination'),
              ' directly, and made ', counted(proxy_requests, 'request'), ' through the proxy.') AS summary
FROM (SELECT *, count(*) OVER (PARTITION BY actor, layer) AS destinations FROM direct_connections) AS direct
JOIN sensed ON sensed.actor = direct.actor AND sensed.layer = direct.layer
           AND concat(sensed.dst_ip, ':', CASE WHEN coalesce(detail, '') NOT LIKE 'accepted%' THEN sensed.dst_port END) = endpoint
