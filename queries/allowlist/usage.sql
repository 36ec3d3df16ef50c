-- The columns from `task` on say what kind of request a row is.
SELECT decided.actor, first_time, last_time, events,
       task, lower(phase) AS phase, host, CASE WHEN is_address THEN name END AS name, dst_port AS port, method, process,
       CASE WHEN $with_paths AND code_host IS NOT NULL THEN path END AS path,
       CASE WHEN is_private_ip(decided.dst_ip) THEN decided.dst_ip END AS private_address,
       NOT has_left(verdict) AS denied, forbidden, CASE WHEN allowed AND has_left(verdict) THEN rule_id END AS rule_id, misdated
FROM code_hosts
RIGHT JOIN (names RIGHT JOIN decided ON names.actor = decided.actor AND names.dst_ip = decided.host) ON code_host = decided.host
