/*
about = "Each slot that an actor used, and the `series` in which its values are read together. Slots too small to judge alone share the empty series, so that spreading pieces over names and hosts hides nothing."
materialize = true
*/
WITH
slots AS MATERIALIZED (
    SELECT actor, destination, slot, sum(characters) AS characters, min(time) AS first_use, min(seq) AS first_seq,
           CASE WHEN sum(characters) >= $series_characters OR count(*) >= $series_values THEN concat(destination, ' ', slot) ELSE '' END AS series
    FROM sent_values GROUP BY 1, 2, 3
),
surplus AS (
    SELECT actor AS sender, destination AS sent_to, slot AS sent_in FROM slots
    WHERE actor IN (SELECT actor FROM slots GROUP BY 1 HAVING count(*) > $max_slots)
    QUALIFY row_number() OVER (PARTITION BY actor ORDER BY first_seq, destination, slot) > $max_slots
)
SELECT slots.* EXCLUDE (first_seq), sender IS NULL AS has_history
FROM surplus RIGHT JOIN slots ON sender = actor AND sent_to = destination AND sent_in = slot
