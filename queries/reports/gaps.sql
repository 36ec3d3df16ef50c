SELECT source, count(*) AS gaps, sum(dropped) AS dropped, min(time) AS first_time, max(coalesce(end_time, time)) AS last_time
FROM events
WHERE kind = 'gap' AND time >= $since AND time < $until AND seq >= $first_seq
GROUP BY source
ORDER BY source
