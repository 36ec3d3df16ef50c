SELECT task AS name, count(*) AS runs, sum(denied) AS denied, max(started) AS last,
       array_agg(bytes_out) FILTER (WHERE bytes_out IS NOT NULL) AS sent
FROM window_actors
GROUP BY 1
ORDER BY runs DESC, name
LIMIT $size OFFSET $skipped
