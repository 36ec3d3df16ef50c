/*
about = "The URLs that `curl`, `wget` and the agents' fetch tools were given. They show requests where no proxy does."
materialize = true
shortcut.sql = "SELECT run_id AS actor, run_id, seq, time, phase, verdict, host, path, query, false AS is_write FROM events WHERE false"
shortcut.unless = "SELECT kind FROM activity WHERE kind IN ('tool_call', 'exec') LIMIT 1"
[columns]
actor = "The run, or failing that the session."
is_write = "Whether the command has an option that sends a body."
*/
SELECT actor, run_id, seq, time, phase, verdict, url_host(url) AS host, url_path(url) AS path, url_query(url) AS query, is_write
FROM (
    SELECT actor, run_id, seq, time, phase, verdict, unnest(string_to_array(arguments, ' ')) AS url,
           CASE program WHEN 'curl' THEN regexp_like(arguments, '(^| )(-[sSLkfiv]*[dFT]|--data|--form|--json|--upload-file)')
                                         AND NOT regexp_like(arguments, '(^| )(-[sSLkfiv]*G|--get)( |$)')
                        ELSE regexp_like(arguments, '--(post|body)-(data|file)') END AS is_write
    FROM commands WHERE regexp_like(command, 'curl|wget') AND program IN ('curl', 'wget')
)
WHERE regexp_like(url, '^https?://[\w.-]+([:/?]|$)')
UNION ALL
SELECT actor, run_id, seq, time, phase, verdict, host, path, query, false FROM traffic WHERE kind = 'tool_call' AND host IS NOT NULL
