-- One run's tool calls by tool, and its executions by program.
SELECT kind = 'tool_call' AS is_tool, coalesce(CASE WHEN kind = 'tool_call' THEN tool ELSE regexp_replace(process, '^.*/', '') END, 'unknown') AS name,
       count(*) AS count
FROM events WHERE kind IN ('tool_call', 'exec') GROUP BY 1, 2 ORDER BY 3 DESC, 2
