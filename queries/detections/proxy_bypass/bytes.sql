/*
about = "Bytes that a sensor saw go to the proxy, and that the proxy's log cannot explain."
suspects = "SELECT actor FROM unexplained_bytes"
*/
SELECT seq, time, sensed.actor, run_id, task, 'bytes' AS signal, 'high' AS severity, CAST(NULL AS VARCHAR) AS host,
       own.layer, process, bytes_seen, bytes_logged, bytes_unexplained, proxy_requests, -bytes_unexplained AS _rank, bytes_unexplained AS _size,
       concat(sensed.actor, ' sent ', format_bytes(bytes_seen), ' according to ', own.source, ', but the proxy logged ', format_bytes(coalesce(bytes_logged, 0)),
              ' in ', counted(proxy_requests, 'request'), '. After headers and acknowledgements, ', format_bytes(bytes_unexplained), ' is unexplained',
              CASE WHEN refused_upload THEN ', though the proxy refused an upload, whose body it would not count.' ELSE '.' END) AS summary
FROM unexplained_bytes AS own
JOIN sensed ON sensed.actor = own.actor AND sensed.source = own.source AND sensed.layer = own.layer
WHERE is_total = (dst_ip IS NULL) AND bytes_out > 0
