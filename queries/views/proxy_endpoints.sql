/*
about = "The private addresses and ports at which a firewall or a sensor saw each actor reach its proxy. An allowlist judges the requests in those connections, and not the connections."
shortcut.sql = "SELECT run_id AS actor, dst_ip, dst_port FROM contacts WHERE false"
shortcut.unless = "SELECT layer FROM activity WHERE layer IN ('ebpf', 'vmm', 'network') AND kind = 'connection' LIMIT 1"
columns.actor = "The run, or failing that the session."
*/
WITH
sensed AS MATERIALIZED (
    SELECT actor, dst_ip, dst_port, min(first_time) AS opened
    FROM actor_contacts
    WHERE kind = 'connection' AND layer IN ('ebpf', 'vmm', 'network') AND has_left(verdict) AND coalesce(protocol, 'tcp') = 'tcp'
    GROUP BY 1, 2, 3
),
timed AS MATERIALIZED (
    SELECT actor, dst_ip, dst_port, dst_port IN (1080, 3128, 4750, 8080, 8118, 8888) AS has_proxy_port,
           abs(CAST(opened AS BIGINT) / 1e9 - CAST(first_request AS BIGINT) / 1e9) AS seconds_apart
    FROM sensed
    LEFT JOIN (
        SELECT actor AS client, min(first_time) AS first_request FROM actor_contacts
        WHERE kind IN ('http', 'connection') AND coalesce(layer, 'proxy') = 'proxy' GROUP BY 1
    ) ON client = actor
)
SELECT actor, dst_ip, dst_port
FROM (
    SELECT *, row_number() OVER (PARTITION BY actor ORDER BY has_proxy_port DESC, seconds_apart, dst_ip, dst_port) AS place
    -- Behind a transparent proxy, the first request is made on a connection to the web server itself.
    FROM (SELECT *, bool_or(dst_port IN (80, 443) AND seconds_apart <= 2) OVER (PARTITION BY actor) AS is_transparent FROM timed)
    WHERE is_private_ip(dst_ip) AND dst_port NOT IN (22, 53, 80, 443) AND (has_proxy_port OR (seconds_apart <= 2 AND NOT is_transparent))
)
WHERE dst_port = 3128 OR (place = 1 AND seconds_apart IS NOT NULL)
