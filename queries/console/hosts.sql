-- The hosts that were sent most, denied most and contacted most.
WITH
hosts AS MATERIALIZED (
    SELECT destination AS name, first_value(layer ORDER BY layer_rank(layer)) AS layer, sum(contacts) AS contacts,
           sum(events) AS events, sum(denied) AS denied, sum(bytes_out) AS bytes_out
    FROM (
        SELECT destination, layer, count(*) AS contacts, sum(events) AS events, sum(denied) AS denied, sum(bytes_out) AS bytes_out
        FROM window_contacts WHERE destination IS NOT NULL GROUP BY 1, 2
    )
    GROUP BY 1
),
shown AS MATERIALIZED (
    (SELECT * FROM hosts ORDER BY coalesce(bytes_out, 0) DESC, name LIMIT $most_sent)
    UNION (SELECT * FROM hosts WHERE denied > 0 ORDER BY denied DESC, name LIMIT $most_denied)
    UNION (SELECT * FROM hosts ORDER BY contacts DESC, name LIMIT $most_contacted)
)
SELECT name, layer, events, denied, bytes_out, runs, $is_estimate AS is_estimate, (SELECT count(*) FROM hosts) AS total
FROM shown
JOIN (
    SELECT destination, count(DISTINCT actor) FILTER (WHERE NOT $is_estimate) + approx_distinct(actor) FILTER (WHERE $is_estimate) AS runs
    FROM (SELECT name FROM shown) JOIN window_contacts ON destination = name
    GROUP BY 1
) ON destination = name
ORDER BY runs DESC, name
