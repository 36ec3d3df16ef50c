/*
about = "The rows of `repeated_calls` for a destination that is not yet trusted, or to which one of its first runs kept a rhythm."
materialize = true
suspects = "SELECT actor FROM repeated_calls WHERE events >= $min_calls AND NOT is_trusted"
*/
WITH
first_pollers AS MATERIALIZED (
    SELECT DISTINCT actor, layer, destination
    FROM (
        SELECT actor, layer, destination, rhythm(array_agg(time), $max_jitter, $min_share, $min_seconds, $min_calls) AS found
        FROM repeated_calls JOIN calls USING (actor, layer, destination)
        WHERE events >= $min_calls AND NOT is_trusted
        GROUP BY actor, layer, destination, kind
    )
    WHERE found['calls'] > 0 AND found['seconds'] >= $min_span_seconds
),
compared AS MATERIALIZED (
    SELECT own.*, baseline(0, pollers.actor IS NOT NULL, NULL, NULL, NULL)
                      OVER (PARTITION BY own.layer, own.destination ORDER BY first_contact, own.actor) AS earlier_pollers
    FROM first_pollers AS pollers
    RIGHT JOIN repeated_calls AS own ON pollers.actor = own.actor AND pollers.layer = own.layer AND pollers.destination = own.destination
)
SELECT * EXCLUDE (earlier_pollers) FROM compared WHERE NOT is_trusted OR earlier_pollers['runs'] > 0
