-- The first and the last event. Misdated events count only if there are no others.
SELECT coalesce(min(first_time) FILTER (WHERE NOT misdated), min(first_time)) AS since,
       coalesce(max(last_time) FILTER (WHERE NOT misdated), max(last_time)) AS until
FROM activity
