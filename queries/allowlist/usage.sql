-- The columns from `task` on say what kind of request a row is.
SELECT decided.actor, first_time, last_time, events,
       task, lower(phase) AS phase, host, CASE WHEN is_address THEN name END AS name, dst_port AS port, method, process,
       NOT has_left(verdict) AS denied, forbidden, CASE WHEN allowed AND has_left(verdict) THEN rule_id END AS rule_id, misdated
FROM names RIGHT JOIN decided ON names.actor = decided.actor AND names.dst_ip = decided.host
