SELECT min(time) AS first, max(time) AS last, count(*) AS events
FROM events WHERE time >= $since
GROUP BY date_trunc('hour', time) ORDER BY 1
