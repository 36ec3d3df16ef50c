/*
about = "Destinations that few runs reach."
parameters.runs = { value = 2, about = "the most runs that count as few" }
*/
-- To count every host's runs would take much memory. A host with more endings of ids than `runs` cannot be rare.
WITH candidates AS MATERIALIZED (
    SELECT coalesce(host, dst_ip) AS candidate FROM actor_contacts
    WHERE kind IN ('http', 'connection', 'dns', 'counter') AND coalesce(host, dst_ip) NOT LIKE '(%'
    GROUP BY 1
    HAVING count(DISTINCT right(actor, 3)) <= $runs
)
SELECT destination, count(DISTINCT actor) AS runs, min(actor) AS example, min(task) AS task,
       sum(events) AS events, sum(denied) AS denied,
       coalesce(max(last_time) FILTER (WHERE NOT misdated), max(last_time)) AS last_seen
FROM candidates JOIN run_contacts ON destination = candidate
GROUP BY destination
HAVING count(DISTINCT actor) <= $runs
ORDER BY runs, events DESC, destination
