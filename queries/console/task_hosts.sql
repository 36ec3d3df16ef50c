-- For each task on a page of `tasks.sql`, how many hosts it reached.
WITH page AS MATERIALIZED (SELECT task AS name FROM window_actors GROUP BY 1 ORDER BY count(*) DESC, name LIMIT $size OFFSET $skipped)
SELECT name, count(DISTINCT destination) AS hosts
FROM (SELECT id, name FROM page JOIN window_actors ON task = name) JOIN window_contacts ON run_id = id
GROUP BY 1
