SELECT coalesce(host, dst_ip) AS name, layer, count(*) FILTER (WHERE kind <> 'counter') AS events,
       count(*) FILTER (WHERE verdict = 'denied') AS denied, count(*) OVER () AS total,
       sum(CAST(bytes_out AS DOUBLE)) FILTER (WHERE has_left(verdict)) AS bytes_out
FROM events WHERE coalesce(host, dst_ip) IS NOT NULL GROUP BY 1, 2 ORDER BY bytes_out DESC NULLS LAST, 1
