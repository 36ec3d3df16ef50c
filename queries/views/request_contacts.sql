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
-- The same condition as in `requests`.
WHERE (kind = 'http' OR (kind = 'connection' AND (verdict IS NOT NULL OR (host IS NOT NULL AND NOT (
          coalesce(layer IN ('ebpf', 'vmm') AND dst_port NOT IN (22, 80, 443) AND is_private_ip(dst_ip), false))))))
  AND coalesce(host, dst_ip) IS NOT NULL
