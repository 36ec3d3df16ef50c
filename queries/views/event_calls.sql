/*
about = "For an event that was sealed with no `call_id`, the tool call that caused it, where that can be told. Join it to `events` on `origin` and `seq`."
materialize = true
shortcut.sql = "SELECT origin, seq, call_id, '' AS told_by FROM events WHERE false"
shortcut.unless = "SELECT seq FROM events WHERE kind = 'tool_call' LIMIT 1"
[columns]
call_id = "The call."
told_by = "`url` if the call fetched this URL, or `time` if it was the run's only open call."
*/
WITH
-- Calls that read or edit a file cause no traffic, and a subagent's own calls stand for it.
calls AS MATERIALIZED (
    SELECT *, row_number() OVER (ORDER BY run_id, time, first_seq) AS number,
           lead(time) OVER (PARTITION BY run_id ORDER BY time, first_seq) AS next_time
    FROM (
        SELECT run_id, call_id, min(seq) AS first_seq, min(time) AS time, max(end_time) AS end_time,
               min(host || coalesce(nullif(path, ''), '/')) AS url
        FROM traffic
        WHERE kind = 'tool_call' AND run_id IS NOT NULL AND has_left(verdict) AND (file IS NULL OR command IS NOT NULL)
          AND coalesce(tool, '') NOT IN ('Task', 'Agent')
        GROUP BY run_id, call_id, CASE WHEN call_id IS NULL THEN seq END
    )
),
-- A call with no end may still be open until the next starts. It counts as two, so that it explains nothing by time.
spans AS (
    SELECT run_id, '' AS scope, number, time, coalesce(end_time, next_time, time + INTERVAL '1 day') AS until,
           CASE WHEN end_time IS NULL THEN 2 ELSE 1 END AS weight
    FROM calls
    UNION ALL
    SELECT run_id, url, number, time, coalesce(end_time, time + INTERVAL '1 minute'), 1 FROM calls WHERE url IS NOT NULL
),
unexplained AS (
    SELECT own.origin, own.seq, time, own.run_id, CASE WHEN kind = 'http' THEN own.host || coalesce(nullif(path, ''), '/') END AS url
    FROM (SELECT DISTINCT run_id AS caller FROM calls)
    JOIN traffic AS own ON own.run_id = caller
    LEFT ANTI JOIN gateways ON gateways.actor = own.actor AND gateways.host = coalesce(own.host, own.dst_ip)
                           AND (gateways.dst_port = 0 OR kind = 'dns' OR coalesce(own.dst_port = gateways.dst_port, true))
    -- One connection to a proxy can carry the requests of many calls.
    LEFT ANTI JOIN request_processes ON sensor_seq = own.seq AND sensor_origin = own.origin
    WHERE call_id IS NULL AND kind IN ('http', 'connection', 'dns', 'exec', 'file_write')
      -- The agents' own services and telemetry.
      AND NOT coalesce(regexp_like(own.host, '(^|\.)((api|statsig)\.anthropic\.com|api\.openai\.com|chatgpt\.com|(play|generativelanguage|cloudcode-pa)\.googleapis\.com|datadoghq\.com|sentry\.io)$')
                       OR regexp_like(path, '/v1/(logs|metrics|traces)$|^/opentelemetry\.proto\.'), false)
),
-- One pass in order of time counts the open calls and adds up their numbers. While one is open, the sum is its number.
swept AS (
    SELECT origin, seq, scope, sum(weight) OVER so_far AS open_calls, sum(number) OVER so_far AS number
    FROM (
        SELECT run_id, scope, time, 0 AS turn, weight, CAST(number AS BIGINT) AS number, NULL AS origin, NULL AS seq FROM spans WHERE until >= time
        UNION ALL
        SELECT run_id, scope, until, 2 AS turn, -weight, -CAST(number AS BIGINT), NULL AS origin, NULL AS seq FROM spans WHERE until >= time
        UNION ALL
        SELECT run_id, unnest(['', url]) AS scope, time, 1 AS turn, 0 AS weight, 0 AS number, origin, seq FROM unexplained
    )
    WHERE scope IS NOT NULL
    WINDOW so_far AS (PARTITION BY run_id, scope ORDER BY time, turn ROWS UNBOUNDED PRECEDING)
)
SELECT origin, seq, call_id, CASE WHEN by_url IS NULL THEN 'time' ELSE 'url' END AS told_by
FROM calls
JOIN (
    SELECT origin, seq, min(number) FILTER (WHERE scope <> '') AS by_url, min(number) AS by_time
    FROM swept WHERE seq IS NOT NULL AND open_calls = 1 GROUP BY 1, 2
) ON CAST(calls.number AS BIGINT) = coalesce(by_url, by_time)
WHERE call_id IS NOT NULL
