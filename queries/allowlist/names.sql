-- A firewall sees only addresses. Where the same run used a name for one, the name is what it needs.
WITH unnamed AS MATERIALIZED (
    SELECT DISTINCT actor, dst_ip FROM actor_contacts
    WHERE host IS NULL AND is_request(kind, layer, host, dst_ip, dst_port, verdict) AND last_time >= $since AND first_time < $until
)
SELECT unnamed.actor, unnamed.dst_ip, min(host) AS name
FROM unnamed JOIN actor_contacts AS named ON named.actor = unnamed.actor AND named.dst_ip = unnamed.dst_ip
WHERE host <> named.dst_ip
GROUP BY 1, 2
