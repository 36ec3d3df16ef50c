SELECT date_bin(INTERVAL '1 day', slot) AS start, sum(events) AS events, max(process_until) AS process_until
FROM activity
GROUP BY 1
ORDER BY 1
