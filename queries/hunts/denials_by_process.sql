/*
about = "What was denied, by the program that asked. Where only a proxy saw it, its User-Agent is shown instead."
parameters.limit = { value = 50, about = "how many to show" }
*/
SELECT coalesce(traffic.process, sensed.process, user_agent) AS process, coalesce(host, dst_ip) AS destination,
       count(*) AS denials, count(DISTINCT actor) AS runs, max(time) AS last_time
FROM request_processes AS sensed
RIGHT JOIN traffic ON sensed.seq = traffic.seq AND sensed.origin = traffic.origin
WHERE verdict IN ('denied', 'would_deny')
GROUP BY 1, 2
ORDER BY denials DESC, 1, 2
LIMIT $limit
