/*
about = "Destinations that few runs reach."
parameters.runs = { value = 2, about = "the most runs that count as few" }
*/
SELECT destination, count(DISTINCT actor) AS runs, min(actor) AS example, min(task) AS task,
       sum(events) AS events, sum(denied) AS denied,
       coalesce(max(last_time) FILTER (WHERE NOT misdated), max(last_time)) AS last_seen
FROM run_traffic
WHERE destination NOT LIKE '(%'
GROUP BY destination
HAVING count(DISTINCT actor) <= $runs
ORDER BY runs, events DESC, destination
