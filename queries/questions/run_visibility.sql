-- How much of one run could have shown a credential.
SELECT count(*) FILTER (WHERE kind = 'http') AS requests,
       count(*) FILTER (WHERE kind = 'http' AND path IS NULL) AS tunnels,
       count(*) FILTER (WHERE kind = 'http' AND (auth_fingerprint IS NOT NULL OR from_reply IS NOT NULL)) AS with_headers,
       count(*) FILTER (WHERE kind IN ('tool_call', 'exec')) AS commands
FROM events
