/*
about = "`event_secrets`, before sessions are known."
by_run = true
[columns]
event_kind = "The event's kind."
decoding = "The decoding steps that revealed it, such as `base64, gzip`. NULL if it was in the clear."
in_url = "Whether it was in the host, userinfo, path or query."
has_url = "Whether the event's command line names a URL."
command_host = "The host of the first and last URL on its command line, if they agree."
in_content = "Whether it was in text that a tool call or a command was given and that is not kept, such as a file's content or a patch."
is_model_request = "Whether it is a request that looks like a call to a model's API, and that has no `call_id`."
url_variables = "How many names such as `DB_HOST` the event's URL gives a value, if one of those values was masked."
*/
SELECT origin, seq, time AS first_time, time AS last_time, run_id, client, slot, kind AS event_kind, coalesce(host, dst_ip) AS host, verdict, process,
       secret['kind'] AS kind,
       secret['class'] AS class,
       secret['fingerprint'] AS fingerprint,
       secret['length'] AS length,
       secret['place'] AS place,
       nullif(array_to_string(secret['decoding'], ', '), '') AS decoding,
       secret['expected'] AS expected,
       secret['checksum'] AS checksum,
       split_part(secret['place'], ':', 1) IN ('host', 'userinfo', 'path', 'query') AS in_url,
       has_url, CASE WHEN first_host = last_host THEN first_host END AS command_host, dst_port, mcp_server, auth_fingerprint, is_model_request,
       kind IN ('tool_call', 'exec') AND CASE secret['place']
           WHEN 'command' THEN strpos(command, secret['fingerprint']) = 0 AND regexp_like(command, '\b(apply_patch|cat|tee)\b')
           ELSE secret['place'] IN ('tool_input', 'body') END AS in_content,
       CASE WHEN regexp_like(url_text, '[A-Z]_[A-Z0-9_]+["'']?[ +]?[=:][ +]?["'']?\[masked:')
            THEN regexp_count(url_text, '[A-Z]_[A-Z0-9_]+["'']?[ +]?[=:]') ELSE 0 END
           + coalesce(CAST(regexp_match(url_text, ',(\d{1,5})-variables')[1] AS BIGINT), 0) AS url_variables
FROM (
    SELECT origin, seq, time, run_id, kind, host, dst_ip, verdict, process, dst_port, mcp_server, auth_fingerprint, command, client, slot,
           coalesce(kind = 'http' AND call_id IS NULL AND is_model_api(path), false) AS is_model_request,
           url_host('http://' || regexp_match(command, '://([^\s/?#"'']+)')[1]) AS first_host,
           url_host('http://' || regexp_match(command, '(?s).*://([^\s/?#"'']+)')[1]) AS last_host,
           coalesce(command LIKE '%://%', false) AS has_url, url_decode(concat(path, '?', query)) AS url_text, unnest(secrets) AS secret
    FROM client_events
    WHERE secrets IS NOT NULL
)
