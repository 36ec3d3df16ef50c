/*
about = "Each actor that a sensor saw. It `is_over` once all its tunnels must have been logged."
materialize = true
*/
SELECT endpoints.actor, min(task) AS task, min(endpoints.node) AS node, min(first_time) AS first_time, max(last_time) AS last_time,
       (bool_or(ended IS NOT NULL) OR coalesce(max(last_plausible), max(last_received)) + INTERVAL '1 hour' < max(newest))
           AND to_unixtime(coalesce(max(last_plausible), max(last_received))) + $tunnel_seconds <= to_unixtime(now()) AS is_over
FROM (SELECT time AS newest FROM newest_event) CROSS JOIN endpoints
LEFT JOIN declared_runs AS runs ON runs.run_id = endpoints.run_id
GROUP BY 1
