/*
about = "`flows` with their runs' attributes."
[columns]
actor = "The run, or failing that the session."
destination = "The host, or failing that the address."
first_time = "When the first event started."
last_time = "When the last event started."
events = "How many events."
denied = "How many of them were denied."
misdated = "Whether all its events are misdated."
*/
SELECT flows.*, task, person, repo, harness, model, credentials, mcp_servers
FROM flows LEFT JOIN declared_runs AS runs ON runs.run_id = flows.run_id
