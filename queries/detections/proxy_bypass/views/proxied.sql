/*
about = "What the proxy logged for each of `sensed_actors`, by destination."
materialize = true
*/
-- Where sandboxes share an address, the proxy cannot tell whose a request is. It may then explain any of them.
WITH clients AS MATERIALIZED (
    SELECT actor AS client, actor FROM sensed_actors
    UNION
    SELECT sessions.actor, own.actor
    FROM (SELECT actor, src_ip, min(first_time) AS first_time, max(last_time) AS last_time FROM endpoints WHERE run_id IS NOT NULL GROUP BY 1, 2) AS own
    JOIN (SELECT DISTINCT actor, client, date_trunc('day', slot) AS day FROM sessions) AS sessions
      ON sessions.client = own.src_ip AND day BETWEEN date_trunc('day', first_time) AND last_time
)
SELECT clients.actor, host, dst_ip, dst_port, count(*) AS requests, min(time) AS first_time, max(time) AS last_time,
       bool_or(has_left(verdict)) AS was_let_through,
       sum(coalesce(bytes_out, length(path) + coalesce(length(query), 0))) AS sent, sum(bytes_in) AS received,
       bool_or(bytes_out IS NULL AND coalesce(method, '') NOT IN ('GET', 'HEAD') AND has_left(verdict)) AS lacks_size,
       bool_or(verdict = 'denied' AND method IN ('POST', 'PUT', 'PATCH')) AS refused_upload
FROM clients JOIN sensed_actors ON sensed_actors.actor = clients.actor JOIN traffic ON traffic.actor = clients.client
WHERE layer = 'proxy' AND kind IN ('http', 'connection', 'counter')
  AND (clients.client = clients.actor OR time BETWEEN sensed_actors.first_time - INTERVAL '1 second' AND sensed_actors.last_time + INTERVAL '1 second')
GROUP BY 1, 2, 3, 4
