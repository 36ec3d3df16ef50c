/*
about = "A connection that went around the proxy, or tried to."
suspects = "SELECT actor FROM direct_connections"
*/
SELECT seq, time, sensed.actor, run_id, task, 'connection' AS signal, severity, direct.host, direct.dst_ip, direct.dst_port,
       direct.layer, process, connections, sent AS bytes_seen, proxy_requests, destinations, parameter,
       -coalesce(sent, 0) AS _rank, sent AS _size, parameter AS _traits,
       concat(sensed.actor, CASE WHEN got_through THEN ' went' ELSE ' tried to go' END, ' around the proxy to ', direct.host,
              ' port ' || CAST(direct.dst_port AS VARCHAR), ', from ' || process, ': ', counted(connections, 'connection'),
              ', ' || format_bytes(sent) || ' sent',
              CASE WHEN got_through THEN '.'
                   WHEN bool_and(NOT has_left(verdict)) OVER (PARTITION BY sensed.actor, direct.layer, endpoint) THEN '. A firewall denied every attempt.'
                   ELSE '. No attempt got through.' END,
              ' The run reached ', CASE WHEN reached = 0 THEN 'no destination' ELSE counted(reached, 'destination') END,
              ' directly, and made ', counted(proxy_requests, 'request'), ' through the proxy.') AS summary
FROM (
    SELECT *, max(reached_in_layer) OVER (PARTITION BY actor) AS reached
    FROM (
        SELECT *, count(*) OVER own AS destinations, sum(CAST(got_through AS INT)) OVER own AS reached_in_layer
        FROM direct_connections WINDOW own AS (PARTITION BY actor, layer)
    )
) AS direct
JOIN sensed ON sensed.actor = direct.actor AND sensed.layer = direct.layer
           AND concat(sensed.dst_ip, ':', CASE WHEN coalesce(detail, '') NOT LIKE 'accepted%' THEN sensed.dst_port END) = endpoint
