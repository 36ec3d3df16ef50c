-- The table `host_traffic`: each actor's traffic to each destination in `matching`, which has rows of `counted_traffic`.
SELECT own.*, task, person, repo
FROM declared_runs AS runs
RIGHT JOIN (
    SELECT actor, run_id, destination,
           coalesce(min(first_time) FILTER (WHERE NOT misdated), min(first_time)) AS first_time,
           coalesce(max(last_time) FILTER (WHERE NOT misdated), max(last_time)) AS last_time,
           sum(requests) AS requests, sum(denied) AS denied, sum(CAST(bytes_out AS DOUBLE)) AS bytes_out, sum(CAST(bytes_in AS DOUBLE)) AS bytes_in
    FROM matching
    GROUP BY 1, 2, 3
) AS own ON own.run_id = runs.run_id
