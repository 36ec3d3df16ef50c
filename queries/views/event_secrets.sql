/*
about = "A row for each thing that was masked in an event."
materialize = true
columns.actor = "The run, or failing that the session."
*/
SELECT origin, seq, first_time AS time, coalesce(run_id, actor) AS actor, masked.* EXCLUDE (origin, seq, first_time, last_time, client, slot)
FROM sessions RIGHT JOIN masked_values AS masked ON masked.client = sessions.client AND masked.slot = sessions.slot
