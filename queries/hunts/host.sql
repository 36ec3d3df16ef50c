/*
about = "The runs that reached a host, as each layer saw it. Layers can show the same bytes."
parameters.host = { about = "a host, or a pattern such as *.example.com" }
*/
SELECT actor, task, person, destination, layer, min(first_time) AS first_time,
       sum(events) AS events, sum(denied) AS denied, sum(bytes_out) AS bytes_out
FROM run_contacts
WHERE host_matches(destination, $host)
GROUP BY 1, 2, 3, 4, 5
ORDER BY first_time
