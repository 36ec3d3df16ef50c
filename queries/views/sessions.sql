/*
about = "Sessions group the events that have no run. A session is one client's traffic until it is idle for 15 minutes or the day ends."
materialize = true
[columns]
client = "The client's address, name, container or tap; failing those, the source."
slot = "Five minutes in which it was active."
actor = "The session's name: the client and when it began."
*/
WITH active AS (SELECT DISTINCT client, slot FROM presence WHERE run_id IS NULL),
with_previous AS (
    SELECT client, slot, lag(slot) OVER (PARTITION BY client ORDER BY slot) AS previous FROM active
),
grouped AS (
    SELECT client, slot,
           max(CASE WHEN previous IS NULL OR slot > previous + INTERVAL '15 minutes'
                      OR date_trunc('day', slot) > previous THEN slot END)
               OVER (PARTITION BY client ORDER BY slot) AS session_start
    FROM with_previous
)
SELECT client, slot, concat(client, '@', to_char(session_start, '%Y-%m-%dT%H:%MZ')) AS actor FROM grouped
