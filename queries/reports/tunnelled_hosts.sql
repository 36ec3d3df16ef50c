-- A proxy that inspects TLS may log a CONNECT as well as the requests inside it.
SELECT left(host, 253) AS host, sum(tunnels) AS tunnels, bool_or(refused_certificate) AS refused_certificate, count(*) OVER () AS total
FROM https_hosts
GROUP BY 1
HAVING bool_or(is_opaque) OR (sum(tunnels) > 0 AND NOT bool_or(is_inspected))
ORDER BY tunnels DESC, host
LIMIT 10
