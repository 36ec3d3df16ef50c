SELECT actor, run_id IS NULL AS is_session, coalesce(host, dst_ip, '') AS destination, coalesce(layer, 'unknown') AS layer,
       min(time) AS first_time, count(*) FILTER (WHERE kind IN ('http', 'connection')) AS events,
       count(*) FILTER (WHERE verdict = 'denied') AS denied,
       sum(CAST(bytes_out AS DOUBLE)) FILTER (WHERE has_left(verdict)) AS bytes_out
FROM traffic WHERE kind IN ('http', 'connection', 'dns', 'counter') GROUP BY 1, 2, 3, 4
