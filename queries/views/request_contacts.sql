/*
about = "The rows of `actor_contacts` that sum `requests`, with their runs' tasks."
columns.actor = "The run, or failing that the session."
columns.since = "When the first request started. A misdated request counts as no earlier than it was sealed."
columns.until = "When the last request started, in the same way."
columns.first_seq = "The record of the first request."
columns.first_time = "When the first request started."
columns.last_time = "When the last request started."
columns.events = "How many requests."
columns.misdated = "Whether they are misdated."
*/
SELECT contacts.*, task
FROM declared_runs AS runs RIGHT JOIN actor_contacts AS contacts ON runs.run_id = contacts.run_id
WHERE is_request(kind, layer, host, dst_ip, dst_port, verdict)
