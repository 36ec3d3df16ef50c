SELECT source, layer, min(time) AS first_event, max(time) AS last_event,
       count(*) AS events,
       count(*) FILTER (WHERE kind = 'unparsed') AS unparsed,
       count(*) FILTER (WHERE kind = 'gap') AS gaps,
       count(run_id) AS with_run,
       count(*) FILTER (WHERE kind = 'http') AS requests,
       count(*) FILTER (WHERE method = 'CONNECT') AS tunnels,
       count(*) FILTER (WHERE kind = 'http' AND query IS NOT NULL) AS with_query,
       count(*) FILTER (WHERE kind = 'http' AND query IS NULL AND path IS NOT NULL) AS stripped,
       count(*) FILTER (WHERE kind IN ('http', 'connection', 'counter')) AS transfers,
       count(*) FILTER (WHERE kind IN ('http', 'connection', 'counter') AND bytes_out IS NOT NULL) AS with_upload_size,
       count(*) FILTER (WHERE kind = 'dns') AS lookups,
       count(*) FILTER (WHERE array_length(secrets) > 0) AS masked
FROM events
WHERE time >= $since AND time < $until AND seq >= $first_seq
GROUP BY source, layer
ORDER BY source, layer
