SELECT min(time) AS first, max(time) AS last, count(*) AS events
FROM events
WHERE time >= $since AND time < $until AND seq >= $first_seq AND is_misdated(time, received) = $all_misdated
GROUP BY date_trunc('day', time)
ORDER BY 1
