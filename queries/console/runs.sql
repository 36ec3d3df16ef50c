-- One page of `window_actors`. `open_findings` has a weight for each actor that has any.
WITH page AS MATERIALIZED (
    SELECT window_actors.*, CASE $sort WHEN 'sent' THEN coalesce(bytes_out, 0) WHEN 'denied' THEN denied ELSE coalesce(weight, 0) END AS weight
    FROM open_findings RIGHT JOIN window_actors ON actor = id
    ORDER BY 10 DESC, started DESC, id DESC
    LIMIT $size OFFSET $skipped
)
SELECT page.*, coalesce(hosts, 0) AS hosts
FROM page
LEFT JOIN (SELECT actor, count(DISTINCT destination) AS hosts FROM page JOIN window_contacts ON actor = id GROUP BY 1) ON actor = id
ORDER BY weight DESC, started DESC, id DESC
