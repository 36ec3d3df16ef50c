/*
about = "Destinations that first appeared recently, and the first run to reach each."
parameters.days = { value = 7, about = "how far back from the newest event" }
*/
WITH
hosts AS MATERIALIZED (
    SELECT coalesce(host, dst_ip) AS destination, min(since) AS first_seen, max(until) FILTER (WHERE NOT misdated) AS last_dated, max(until) AS last_seen
    FROM contacts
    WHERE kind IN ('http', 'connection', 'dns', 'counter') AND coalesce(host, dst_ip) NOT LIKE '(%'
    GROUP BY 1
),
recent AS MATERIALIZED (
    SELECT destination, first_seen
    FROM (SELECT *, coalesce(max(last_dated) OVER (), max(last_seen) OVER ()) AS newest FROM hosts)
    WHERE to_unixtime(first_seen) >= to_unixtime(newest) - $days * 86400
)
SELECT destination, first_seen, first_value(actor ORDER BY since, actor) AS first_actor, count(DISTINCT actor) AS actors,
       sum(events) AS events, sum(CASE WHEN verdict = 'denied' THEN events ELSE 0 END) AS denied
FROM recent JOIN actor_contacts ON destination = coalesce(host, dst_ip)
WHERE kind IN ('http', 'connection', 'dns', 'counter')
GROUP BY 1, 2
ORDER BY first_seen DESC, destination
