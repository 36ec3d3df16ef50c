/*
about = "For each host and day, how much a proxy could see of the HTTPS requests that it let through."
[columns]
host = "The host, or failing that the address."
tunnels = "How many requests had the method CONNECT."
is_opaque = "Whether the proxy said of any tunnel that it did not look inside."
is_inspected = "Whether it logged any request inside a tunnel."
refused_certificate = "Whether a client would not accept the proxy's certificate."
*/
SELECT coalesce(host, dst_ip) AS host, min(time) AS first_time, max(time) AS last_time, count(*) FILTER (WHERE method = 'CONNECT') AS tunnels,
       coalesce(bool_or(method = 'CONNECT' AND (detail LIKE 'tunnelled%' OR detail LIKE 'client refused the certificate%')), false) AS is_opaque,
       coalesce(bool_or(method <> 'CONNECT' AND protocol = 'https'), false) AS is_inspected,
       coalesce(bool_or(detail LIKE 'client refused the certificate%'), false) AS refused_certificate
FROM events
WHERE kind = 'http' AND has_left(verdict) AND coalesce(host, dst_ip) IS NOT NULL
GROUP BY 1, date_bin(INTERVAL '1 day', time)
