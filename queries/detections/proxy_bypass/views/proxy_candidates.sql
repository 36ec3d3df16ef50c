/*
about = "Each actor's likeliest proxy: where it connected as its first request was made, or else a proxy's usual port."
materialize = true
*/
SELECT actor, first_value(endpoint ORDER BY is_usual DESC, is_private DESC, apart, endpoint) AS endpoint,
       first_value(is_private ORDER BY is_usual DESC, is_private DESC) AS is_private,
       count(DISTINCT endpoint) FILTER (WHERE is_private) = 1 AS is_only_choice
FROM (
    SELECT endpoints.actor, endpoints.endpoint, is_private_ip(dst_ip) AS is_private,
           array_has(string_to_array(replace($proxy_ports, ' ', ''), ','), CAST(dst_port AS VARCHAR)) AS is_usual,
           abs(CAST(endpoints.first_time AS BIGINT) - CAST(logged.first_time AS BIGINT)) / 1e9 AS apart,
           transparent.actor IS NOT NULL AS needs_no_proxy
    FROM endpoints JOIN logged ON logged.actor = endpoints.actor
    LEFT JOIN (SELECT DISTINCT actor FROM same_destination) AS transparent ON transparent.actor = endpoints.actor
    LEFT ANTI JOIN own_proxies ON own_proxies.actor = endpoints.actor
    LEFT ANTI JOIN same_destination AS same ON same.actor = endpoints.actor AND same.endpoint = endpoints.endpoint
    WHERE coalesce(protocol, 'tcp') = 'tcp' AND dst_port <> 53 AND got_through
      AND CAST(endpoints.first_time AS BIGINT) <= CAST(logged.first_time AS BIGINT) + $skew_seconds * 1000000000
)
WHERE is_usual OR (apart <= $skew_seconds AND (is_private OR NOT needs_no_proxy))
GROUP BY 1
