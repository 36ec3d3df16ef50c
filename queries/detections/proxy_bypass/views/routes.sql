/*
about = "`endpoints`, each with whether its traffic went to a proxy. `names_proxy` is true if the actor has an explicit one."
materialize = true
*/
SELECT * EXCLUDE (is_proxy, is_same), is_proxy OR (is_same AND NOT names_proxy) AS is_proxied
FROM (
    SELECT endpoints.*, coalesce(proxies.endpoint, own_proxies.endpoint) IS NOT NULL AS is_proxy, coalesce(same.is_explained, false) AS is_same,
           bool_or(coalesce(proxies.endpoint, inspected.actor) IS NOT NULL) OVER (PARTITION BY endpoints.actor) AS names_proxy
    FROM endpoints
    LEFT JOIN own_proxies ON own_proxies.actor = endpoints.actor AND own_proxies.endpoint = endpoints.endpoint
    LEFT JOIN (SELECT DISTINCT actor FROM own_proxies) AS inspected ON inspected.actor = endpoints.actor
    LEFT JOIN known_proxies AS proxies ON proxies.actor = endpoints.actor AND proxies.endpoint = endpoints.endpoint
    LEFT JOIN same_destination AS same ON same.actor = endpoints.actor AND same.endpoint = endpoints.endpoint
)
