/*
about = "The endpoints that an actor reached, or tried to, around the proxy, each with its severity."
materialize = true
*/
WITH unproxied AS (
    SELECT *, 'port ' || CAST(dst_port AS VARCHAR) AS parameter
    FROM routes
    WHERE NOT is_proxied AND dst_ip IS NOT NULL
      -- None of these leaves the machine or its link. The metadata service has a rule of its own.
      AND NOT (in_cidr(dst_ip, '127.0.0.0/8') OR dst_ip IN ('::1', '255.255.255.255') OR in_cidr(dst_ip, '224.0.0.0/4')
               OR in_cidr(dst_ip, 'ff00::/8') OR is_metadata(dst_ip))
      -- Resolvers, DHCP and clocks, and the orchestrator calling in.
      AND NOT (is_private_ip(dst_ip) AND coalesce(sent, 0) < CASE
               WHEN dst_port = 53 THEN $resolver_bytes * $min_bytes
               WHEN is_accepted OR (dst_port IN (67, 123) AND coalesce(protocol, 'udp') = 'udp') THEN $min_bytes
               ELSE 0 END)
      AND NOT array_has_any(string_to_array(translate($direct, '[] ', ''), ','), [dst_ip, endpoint])
)
SELECT unproxied.actor, layer, dst_ip, dst_port, unproxied.endpoint, task, coalesce(name, dst_ip) AS host, connections, unproxied.sent, unproxied.parameter,
       coalesce(requests, 0) AS proxy_requests, got_through,
       CASE WHEN NOT got_through THEN 'low'
            WHEN requests IS NULL AND NOT names_proxy AND NOT task_uses_proxy THEN 'medium'
            -- No proxy is known, and this may be it.
            WHEN any_proxy.actor IS NULL AND proxy_candidates.endpoint = unproxied.endpoint THEN 'medium'
            WHEN (is_private_ip(dst_ip) OR dst_port IN (53, 123)) AND coalesce(unproxied.sent, 0) < $min_bytes THEN 'medium'
            ELSE 'high' END AS severity
FROM unproxied
JOIN proxy_use ON proxy_use.actor = unproxied.actor
LEFT JOIN known_proxies AS any_proxy ON any_proxy.actor = unproxied.actor AND any_proxy.endpoint IS NULL
LEFT JOIN proxy_candidates ON proxy_candidates.actor = unproxied.actor
LEFT JOIN approved_endpoints AS approved ON destination = coalesce(name, dst_ip) AND approved.parameter = unproxied.parameter
WHERE (names_proxy OR (is_covered AND (any_proxy.actor IS NOT NULL OR NOT is_pending)
                       AND (requests IS NOT NULL OR task_uses_proxy OR (neighbours_use_proxy AND run_id IS NOT NULL))))
  AND NOT coalesce(approved.runs >= $fixture_runs AND coalesce(unproxied.sent, 0) <= $fixture_factor * coalesce(usual_bytes, 0), false)
