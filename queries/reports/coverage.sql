SELECT source, layer,
       coalesce(min(time) FILTER (WHERE is_dated), min(time)) AS first_event,
       coalesce(max(time) FILTER (WHERE is_dated), max(time)) AS last_event,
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
       count(*) FILTER (WHERE kind = 'exec') AS executions,
       count(*) FILTER (WHERE kind = 'tool_call') AS tool_calls,
       count(*) FILTER (WHERE auth_fingerprint IS NOT NULL OR from_reply IS NOT NULL) AS with_headers,
       count(*) FILTER (WHERE array_length(secrets) > 0) AS masked,
       count(*) FILTER (WHERE is_dated) AS with_plausible_time,
       count(wrong_time) AS misdated, min(wrong_time) AS first_misdated, max(wrong_time) AS last_misdated
FROM (
    SELECT *, NOT is_misdated(time, received) AS is_dated,
           CASE WHEN is_misdated(time, received) THEN time WHEN is_misdated(end_time, received) THEN end_time END AS wrong_time
    FROM events
    -- These conditions only let files be skipped.
    WHERE seq >= $first_seq AND (time >= $since OR time < $earliest_plausible) AND (time < $until OR received < $until)
)
-- A misdated event belongs to the period in which it was sealed, unless the period is itself in the future.
WHERE CASE WHEN is_dated OR $since > now() THEN time >= $since AND time < $until
           ELSE received >= $since AND received < $until END
GROUP BY source, layer
ORDER BY source, layer
