/*
about = "Each actor's use of a destination, if it made enough calls for a rhythm, or came before the destination was trusted."
materialize = true
*/
-- Runs are in order of their first contact, so an old run cannot make normal what a newer one did before it.
WITH used AS MATERIALIZED (
    SELECT contacts.*, run_id, task, person, vote,
           baseline(0, vote, person, NULL, NULL) OVER (PARTITION BY layer, destination ORDER BY first_contact, contacts.actor) AS normal
    FROM actors
    JOIN (SELECT actor, layer, destination, sum(events) AS events, min(first_time) AS first_contact FROM flows GROUP BY 1, 2, 3) AS contacts
      ON actors.actor = contacts.actor
)
SELECT * FROM (SELECT * EXCLUDE (normal), normal['runs'] >= $trusted_runs AND normal['people'] >= $trusted_people AS is_trusted FROM used)
WHERE events >= $min_calls OR NOT is_trusted
