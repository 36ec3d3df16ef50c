/*
about = "The first three hours in which each host was contacted, and some later ones. Misdated events are left out."
columns.hour = "The start of the hour."
*/
SELECT host, hour, first_time, last_time
FROM (
    SELECT host, date_bin(INTERVAL '1 hour', time) AS hour, min(time) AS first_time, max(time) AS last_time
    FROM events
    WHERE kind IN ('http', 'connection', 'dns') AND host IS NOT NULL AND NOT is_misdated(time, received)
    GROUP BY 1, 2
)
QUALIFY row_number() OVER (PARTITION BY host ORDER BY hour) <= 3
