SELECT min(CASE WHEN is_misdated(time, received) THEN received ELSE time END) AS time FROM events WHERE seq >= $first_seq
