SELECT min(first_time) AS first, max(last_time) AS last, sum(events) AS events
FROM activity
WHERE misdated = $all_misdated
GROUP BY date_bin(INTERVAL '1 day', slot)
ORDER BY 1
