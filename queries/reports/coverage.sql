-- `covered` has the rows of `activity` for the period's times.
SELECT source, layer,
       coalesce(min(first_time) FILTER (WHERE NOT misdated), min(first_time)) AS first_event,
       coalesce(max(last_time) FILTER (WHERE NOT misdated), max(last_time)) AS last_event,
       sum(events) AS events,
       sum(CASE WHEN kind = 'unparsed' THEN events ELSE 0 END) AS unparsed,
       sum(CASE WHEN kind = 'gap' THEN events ELSE 0 END) AS gaps,
       sum(with_run) AS with_run,
       sum(CASE WHEN kind = 'http' THEN events ELSE 0 END) AS requests,
       sum(tunnels) AS tunnels,
       sum(CASE WHEN kind = 'http' THEN with_query ELSE 0 END) AS with_query,
       sum(CASE WHEN kind = 'http' THEN stripped ELSE 0 END) AS stripped,
       sum(CASE WHEN kind IN ('http', 'connection', 'counter') THEN events ELSE 0 END) AS transfers,
       sum(CASE WHEN kind IN ('http', 'connection', 'counter') THEN with_upload_size ELSE 0 END) AS with_upload_size,
       sum(CASE WHEN kind = 'dns' THEN events ELSE 0 END) AS lookups,
       sum(CASE WHEN kind = 'exec' THEN events ELSE 0 END) AS executions,
       sum(CASE WHEN kind = 'tool_call' THEN events ELSE 0 END) AS tool_calls,
       sum(with_headers) AS with_headers,
       sum(masked) AS masked,
       sum(CASE WHEN misdated THEN 0 ELSE events END) AS with_plausible_time,
       sum(wrong_times) AS misdated, min(first_wrong_time) AS first_misdated, max(last_wrong_time) AS last_misdated
FROM (
    -- A misdated event belongs to the period in which it was sealed, unless the period is itself in the future.
    SELECT * FROM covered WHERE NOT misdated OR $since > now()
    UNION ALL
    SELECT * FROM activity
    WHERE misdated AND $since <= now() AND received >= $since AND received < $until
      -- This condition only lets files be skipped.
      AND (last_time >= $since OR first_time < $earliest_plausible)
)
GROUP BY source, layer
ORDER BY source, layer
