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
FROM (SELECT actor AS proxy_client, dst_ip AS proxy_ip, dst_port AS proxy_port FROM proxy_endpoints) AS proxies
RIGHT JOIN (declared_runs AS runs RIGHT JOIN actor_contacts AS contacts ON runs.run_id = contacts.run_id)
        ON proxy_client = actor AND proxy_ip = dst_ip AND proxy_port = dst_port
WHERE is_request(kind, layer, host, dst_ip, dst_port, verdict)
  AND (proxy_client IS NULL OR kind = 'http' OR layer = 'proxy' OR NOT has_left(verdict))
