SELECT DISTINCT run_id FROM events
WHERE kind = 'http' AND run_id IS NOT NULL AND time >= $since AND time < $until AND seq >= $first_seq
