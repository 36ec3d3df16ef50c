-- The table `window_contacts`. A VMM's counters have no destination.
SELECT actor, run_id, coalesce(host, dst_ip) AS destination, coalesce(layer, 'unknown') AS layer, first_time,
       CASE WHEN kind IN ('http', 'connection') THEN events ELSE 0 END AS events, CASE WHEN verdict = 'denied' THEN events ELSE 0 END AS denied,
       CASE WHEN has_left(verdict) THEN CAST(bytes_out AS DOUBLE) END AS bytes_out
FROM actor_contacts
WHERE kind IN ('http', 'connection', 'dns', 'counter')
