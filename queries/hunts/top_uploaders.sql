/*
about = "The largest uploads, by run and destination. Each byte counts once, as in `counted_traffic`."
parameters.limit = { value = 20, about = "how many to show" }
*/
WITH
totals AS MATERIALIZED (
    SELECT actor AS sender, sum(CAST(bytes_out AS DOUBLE)) AS total, max(bytes_out) AS largest FROM counted_traffic
    WHERE bytes_out IS NOT NULL
    GROUP BY 1
),
-- To sum every run's uploads by destination would take much memory. One that sent less in all than `limit` others did at once has no place.
candidates AS MATERIALIZED (
    SELECT sender FROM totals WHERE total >= (SELECT min(largest) FROM (SELECT largest FROM totals ORDER BY largest DESC LIMIT $limit))
)
SELECT actor, task, person, layer, coalesce(destination, '(network)') AS destination, sum(bytes_out) AS bytes_out, format_bytes(sum(bytes_out)) AS size
FROM declared_runs RIGHT JOIN (candidates JOIN counted_traffic ON actor = sender) USING (run_id)
WHERE bytes_out IS NOT NULL
GROUP BY 1, 2, 3, 4, 5
ORDER BY 6 DESC, 1, 4, 5
LIMIT $limit
