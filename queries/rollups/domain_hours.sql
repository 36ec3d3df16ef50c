/*
about = "The first three hours in which each registrable domain was contacted, and some later ones. Misdated events are left out."
columns.domain = "The registrable domain."
columns.hour = "The start of the hour."
*/
SELECT domain, hour, first_time, last_time
FROM (
    SELECT registrable_domain(host) AS domain, date_bin(INTERVAL '1 hour', time) AS hour, min(time) AS first_time, max(time) AS last_time
    FROM events
    WHERE kind IN ('http', 'connection', 'dns') AND host IS NOT NULL AND NOT is_misdated(time, received)
    GROUP BY 1, 2
)
QUALIFY row_number() OVER (PARTITION BY domain ORDER BY hour) <= 3
