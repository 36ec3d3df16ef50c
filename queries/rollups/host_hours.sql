/*
about = "The hosts that were contacted in each hour. Misdated events are left out."
columns.hour = "The start of the hour."
*/
SELECT host, date_bin(INTERVAL '1 hour', time) AS hour, min(time) AS first_time, max(time) AS last_time
FROM events
WHERE kind IN ('http', 'connection', 'dns') AND host IS NOT NULL AND NOT is_misdated(time, received)
GROUP BY 1, 2
