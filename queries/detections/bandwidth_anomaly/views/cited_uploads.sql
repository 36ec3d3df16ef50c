/*
about = "An event to cite for each of `excess_uploads` and `sole_sends`: the first request with the method that sent most. Finding it reads no events."
materialize = true
*/
SELECT actor, layer, phase, destination, first_value(seq ORDER BY bytes DESC, seq) AS seq, first_value(time ORDER BY bytes DESC, seq) AS time
FROM (
    SELECT actor, layer, phase, destination, sum(bytes_out) AS bytes, earliest(first_seq, first_time) AS seq, min(first_time) AS time
    FROM (SELECT actor, layer, phase, destination FROM excess_uploads UNION SELECT actor, layer, phase, destination FROM sole_sends) AS wanted
    JOIN (
        SELECT actor, coalesce(layer, 'unknown') AS layer, coalesce(phase, '') AS phase, method, first_seq, first_time, bytes_out,
               coalesce(host, dst_ip, CASE WHEN protocol = 'vsock' THEN '(vsock)' ELSE '(network)' END) AS destination
        FROM actor_contacts
        WHERE kind IN ('http', 'connection', 'dns', 'counter') AND bytes_out IS NOT NULL AND has_left(verdict)
    ) AS sent USING (actor, layer, phase, destination)
    GROUP BY actor, layer, phase, destination, method
)
GROUP BY 1, 2, 3, 4
