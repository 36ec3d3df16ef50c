-- A proxy that inspects TLS may log a CONNECT as well as the requests inside it.
SELECT left(coalesce(host, dst_ip), 253) AS host, count(*) FILTER (WHERE method = 'CONNECT') AS tunnels,
       coalesce(bool_or(detail LIKE 'client refused the certificate%'), false) AS refused_certificate, count(*) OVER () AS total
FROM events
WHERE time >= $since AND time < $until AND seq >= $first_seq AND kind = 'http' AND has_left(verdict) AND coalesce(host, dst_ip) IS NOT NULL
GROUP BY 1
HAVING bool_or(method = 'CONNECT' AND (detail LIKE 'tunnelled%' OR detail LIKE 'client refused the certificate%'))
    OR (bool_or(method = 'CONNECT') AND NOT coalesce(bool_or(method <> 'CONNECT' AND protocol = 'https'), false))
ORDER BY tunnels DESC, host
LIMIT 10
