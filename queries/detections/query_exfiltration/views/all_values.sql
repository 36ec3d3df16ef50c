/*
about = "Each distinct value in an actor's URLs that no protocol explains. A `slot` is one parameter of one destination."
materialize = true
*/
SELECT coalesce(run_id, actor) AS actor, destination, place AS slot, value, telling, min(paged_path) AS paged_path,
       min(characters) AS characters, bool_and(is_masked) AS is_masked, min(first_time) AS time, earliest(first_seq, first_time) AS seq,
       min(position) AS position, min(counter) AS counter, bool_or(has_left) AS has_left, bool_and(from_reply) AS from_reply
FROM sessions RIGHT JOIN url_parts AS parts ON parts.client = sessions.client AND parts.slot = sessions.slot
GROUP BY 1, 2, 3, 4, 5
