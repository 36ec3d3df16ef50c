/*
about = "The actors that a sensor saw send more to the proxy than its log explains."
materialize = true
*/
-- Each source is judged alone, since two can count the same bytes.
WITH counted AS (
    SELECT routes.actor, layer, source, dst_ip IS NULL AS is_total,
           sum(coalesce(sent_closed, 0) + CASE WHEN is_over THEN coalesce(sent_unknown, 0) ELSE 0 END) FILTER (WHERE is_proxied OR dst_ip IS NULL) AS bytes_seen,
           sum(routes.received) FILTER (WHERE is_proxied OR dst_ip IS NULL) AS bytes_back,
           sum(routes.sent + routes.received * $overhead) FILTER (WHERE NOT is_proxied AND dst_ip IS NOT NULL) AS direct
    FROM routes JOIN proxy_use ON proxy_use.actor = routes.actor
    GROUP BY 1, 2, 3, 4
)
SELECT * FROM (
    SELECT counted.actor, layer, source, is_total, task, bytes_seen, sent AS bytes_logged, coalesce(requests, 0) AS proxy_requests, refused_upload,
           CAST(bytes_seen - coalesce(sent, 0) - coalesce(requests, 0) * $request_bytes
                -- Sensors that give connections count payload, but a proxy that inspects TLS leaves out its records.
                - CASE WHEN is_total OR layer = 'network' THEN $overhead * (coalesce(sent, 0) + coalesce(greatest(received, bytes_back), 0))
                       ELSE $tls_overhead * (coalesce(sent, 0) + coalesce(received, 0) / $tls_reply_ratio) END
                - CASE WHEN is_total THEN (1 + $overhead) * coalesce(max(direct) OVER (PARTITION BY counted.actor), 0) ELSE 0 END AS BIGINT) AS bytes_unexplained
    FROM counted JOIN proxy_use ON proxy_use.actor = counted.actor
    WHERE is_covered AND (NOT lacks_size OR (requests IS NULL AND task_uses_proxy))
)
WHERE bytes_unexplained >= $min_bytes
