-- The table `host_traffic`: each actor's traffic to each destination that was asked for.
-- It follows `counted` and `observed`, which have those destinations' rows of `counted_traffic` and `actor_contacts`.
by_layer AS (
    SELECT actor, run_id, destination, dst_port, layer, misdated, min(first_time) AS first_time, max(last_time) AS last_time, sum(events) AS requests,
           sum(CASE WHEN verdict = 'denied' THEN events ELSE 0 END) AS denied,
           sum(CASE WHEN has_left(verdict) THEN CAST(bytes_out AS DOUBLE) END) AS bytes_out, sum(CASE WHEN has_left(verdict) THEN CAST(bytes_in AS DOUBLE) END) AS bytes_in
    FROM observed WHERE kind IN ('http', 'connection') GROUP BY 1, 2, 3, 4, 5, 6
),
-- `counted_traffic` leaves out connections to a proxy or a resolver. Asked for by itself, such a destination has them, from one layer.
uncounted AS MATERIALIZED (
    SELECT * FROM (
        SELECT by_layer.*, dense_rank() OVER (PARTITION BY by_layer.actor, by_layer.destination, by_layer.dst_port ORDER BY layer_rank(layer), layer) AS choice
        FROM by_layer
        LEFT ANTI JOIN (SELECT actor, destination, dst_port FROM counted WHERE requests > 0) AS known
            ON known.actor = by_layer.actor AND known.destination = by_layer.destination AND coalesce(known.dst_port, 0) = coalesce(by_layer.dst_port, 0)
    )
    WHERE choice = 1 AND $host <> '*'
),
matching AS (
    SELECT counted.actor, run_id, counted.destination, misdated, first_time, last_time, requests, denied,
           CAST(bytes_out AS DOUBLE) AS bytes_out, CAST(bytes_in AS DOUBLE) AS bytes_in
    FROM counted
    LEFT ANTI JOIN (SELECT actor, destination, dst_port FROM uncounted) AS replaced
        ON replaced.actor = counted.actor AND replaced.destination = counted.destination AND coalesce(replaced.dst_port, 0) = coalesce(counted.dst_port, 0)
    UNION ALL
    SELECT actor, run_id, destination, misdated, first_time, last_time, requests, denied, bytes_out, bytes_in FROM uncounted
)
SELECT own.*, task, person, repo
FROM declared_runs AS runs
RIGHT JOIN (
    SELECT actor, run_id, destination,
           coalesce(min(first_time) FILTER (WHERE NOT misdated), min(first_time)) AS first_time,
           coalesce(max(last_time) FILTER (WHERE NOT misdated), max(last_time)) AS last_time,
           sum(requests) AS requests, sum(denied) AS denied, sum(bytes_out) AS bytes_out, sum(bytes_in) AS bytes_in
    FROM matching
    GROUP BY 1, 2, 3
) AS own ON own.run_id = runs.run_id
