/*
about = "Each request, connection and lookup."
*/
SELECT actor, coalesce(layer, 'unknown') AS layer, coalesce(host, dst_ip) AS destination, kind, seq, time, process, bytes_out, bytes_in
FROM traffic WHERE kind IN ('http', 'connection', 'dns')
