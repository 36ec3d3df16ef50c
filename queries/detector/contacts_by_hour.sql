SELECT date_bin(INTERVAL '1 hour', last_time) AS hour, count(*) AS contacts FROM contacts WHERE last_time >= $since GROUP BY 1
