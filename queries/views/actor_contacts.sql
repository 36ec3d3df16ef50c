/*
about = "`contacts` with an `actor`. An actor can have several rows for the same contact."
columns.actor = "The run, or failing that the session."
shortcut.sql = "SELECT run_id AS actor, * EXCLUDE (client, slot) FROM contacts"
shortcut.unless = "SELECT actor FROM sessions LIMIT 1"
*/
SELECT coalesce(run_id, actor) AS actor, contacts.* EXCLUDE (client, slot)
FROM sessions RIGHT JOIN contacts ON contacts.client = sessions.client AND contacts.slot = sessions.slot
