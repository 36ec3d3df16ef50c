/*
about = "Destinations that first appeared recently, and the first run to reach each."
parameters.days = { value = 7, about = "how far back from the newest event" }
*/
WITH hosts AS (
    SELECT destination, min(first_time) AS first_seen, first_value(actor ORDER BY first_time, actor) AS first_actor,
           count(DISTINCT actor) AS actors, sum(events) AS events, sum(denied) AS denied,
           coalesce(max(max(last_time) FILTER (WHERE NOT misdated)) OVER (), max(max(last_time)) OVER ()) AS newest
    FROM flows
    WHERE destination NOT LIKE '(%'
    GROUP BY destination
)
SELECT * EXCLUDE (newest) FROM hosts
WHERE to_unixtime(first_seen) >= to_unixtime(newest) - $days * 86400
ORDER BY first_seen DESC, destination
