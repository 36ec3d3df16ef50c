-- One run's traffic to each host, counted at the best layer that saw it. A connection to a proxy is counted as its requests.
SELECT host, requests, bytes_out, bytes_in
FROM (
    SELECT coalesce(host, dst_ip) AS host, count(*) FILTER (WHERE kind <> 'counter') AS requests,
           sum(bytes_out) FILTER (WHERE has_left(verdict)) AS bytes_out, sum(bytes_in) AS bytes_in,
           row_number() OVER (PARTITION BY coalesce(host, dst_ip) ORDER BY layer_rank(layer)) AS place
    FROM timeline
    WHERE kind IN ('http', 'connection', 'counter') AND NOT is_folded AND coalesce(host, dst_ip) IS NOT NULL
      -- The lookups of a connection are no traffic of their own.
      AND NOT coalesce(dst_port = 53 AND is_private_ip(dst_ip), false)
    GROUP BY coalesce(host, dst_ip), layer
)
WHERE place = 1
ORDER BY bytes_out DESC NULLS LAST, requests DESC, host
