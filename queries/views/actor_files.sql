/*
about = "`file_requests` with an `actor`. An actor can have several rows for the same request."
[columns]
actor = "The run, or failing that the session."
seq = "The record of the first request."
time = "When it started."
*/
SELECT coalesce(run_id, actor) AS actor, first_seq AS seq, first_time AS time, host, method, path, has_left
FROM sessions RIGHT JOIN file_requests AS own ON own.client = sessions.client AND own.slot = sessions.slot
