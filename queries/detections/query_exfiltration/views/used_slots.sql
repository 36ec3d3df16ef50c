/*
about = "Each slot that an actor used, and the `series` in which its values are read together. Slots too small to judge alone share the empty series, so that spreading pieces over names and hosts hides nothing."
materialize = true
*/
SELECT actor, destination, slot, sum(characters) AS characters, min(time) AS first_use,
       CASE WHEN sum(characters) >= $series_characters OR count(*) >= $series_values THEN concat(destination, ' ', slot) ELSE '' END AS series,
       row_number() OVER (PARTITION BY actor ORDER BY min(seq), destination, slot) <= $max_slots AS has_history
FROM sent_values
GROUP BY 1, 2, 3
