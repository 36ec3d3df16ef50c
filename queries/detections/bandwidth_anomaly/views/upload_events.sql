/*
about = "The events that sent bytes, with the layer, phase and destination that `uploads` gives them."
*/
SELECT actor, coalesce(layer, 'unknown') AS layer, coalesce(phase, '') AS phase, seq, time, bytes_out,
       coalesce(host, dst_ip, CASE WHEN protocol = 'vsock' THEN '(vsock)' ELSE '(network)' END) AS destination
FROM traffic
WHERE bytes_out > 0 AND has_left(verdict)
