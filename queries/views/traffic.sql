/*
about = "`attributed_events` with an `actor`, so that a rule works whether or not runs are known."
columns.actor = "The run, or failing that the session."
shortcut.sql = "SELECT run_id AS actor, * FROM attributed_events"
shortcut.unless = "SELECT actor FROM sessions LIMIT 1"
*/
SELECT run_id AS actor, events.* FROM attributed_events AS events WHERE run_id IS NOT NULL
UNION ALL
SELECT sessions.actor, events.*
FROM sessions
JOIN attributed_events AS events ON sessions.client = coalesce(src_ip, src_host, container, tap, source, 'unknown')
           AND sessions.slot = date_bin(INTERVAL '5 minutes', time)
WHERE run_id IS NULL
