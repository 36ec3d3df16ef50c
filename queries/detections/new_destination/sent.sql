/*
about = "Data sent to a new domain. It is `high` after a read of credentials, or where much else speaks against it."
suspects = "SELECT actor FROM new_sends"
*/
WITH
contacts_made AS (
    SELECT actor AS sender, seq, time AS event_time, coalesce(host, dst_ip) AS host, process, bytes_out
    FROM traffic WHERE kind IN ('http', 'connection', 'counter') AND actor IN (SELECT actor FROM new_sends)
    UNION ALL
    SELECT actor, seq, time, host, NULL, NULL FROM command_requests WHERE is_write
),
weighed AS (
    SELECT *, CAST(in_setup AS INT) + CAST(is_steady AS INT) + CAST(coalesce(payload >= $large_bytes, false) AS INT)
              + CAST(coalesce(regexp_like(process, '(^|/)(curl|wget|nc|ncat|socat|scp|rclone)$'), false) AS INT) AS weight
    FROM new_sends JOIN contacts_made ON sender = actor AND registrable_domain(host) = domain
)
SELECT unnest([seq, read_seq]) AS seq, unnest([event_time, coalesce(read_time, event_time)]) AS time, 'sent' AS signal,
       actor, run_id, task, host, domain, payload,
       process, read_before, CASE WHEN follows_read OR weight >= $high_weight THEN 'high' ELSE 'medium' END AS severity,
       came_with, coalesce(came_with, domain) AS _case,
       -coalesce(bytes_out, 0) AS _rank, payload AS _size, [domain, read_before] AS _traits,
       concat(actor, ' read credentials (' || read_before || ') and then', ' sent ', coalesce('about ' || format_bytes(payload), 'data'), ' to ', host,
              ', from ' || process, CASE WHEN in_setup THEN ', during setup' END, '. No run is known to send to ', domain, '.',
              ' It came with ' || came_with || '.', CASE WHEN is_steady AND task IS NOT NULL THEN ' This task keeps to the same hosts.' END) AS summary
FROM weighed
