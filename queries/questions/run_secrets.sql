-- What one run did with each credential that was masked in its events.
SELECT kind AS name, fingerprint, kind_of_exposure AS kind, place, min(time) AS first_time
FROM (
    SELECT kind, fingerprint, time, coalesce(host, command_host, mcp_server) AS place,
           -- Only a rule, which knows the other runs, can tell a stray token or a key for a second model from an ordinary one.
           CASE WHEN expected OR purpose = 'own_key' OR class = 'bearer' OR (is_model_request AND place = 'header') THEN 'used'
                WHEN purpose = 'model' THEN 'sent_to_model'
                WHEN host IS NULL AND mcp_server IS NULL AND NOT has_url THEN 'handled'
                WHEN NOT has_left(verdict) THEN 'blocked'
                WHEN host IS NULL THEN 'passed_on'
                ELSE 'sent' END AS kind_of_exposure
    FROM secret_uses
    WHERE (class IN ('registered', 'credential') OR (class = 'bearer' AND place IN ('header', 'command')))
      AND (place <> 'raw' OR event_kind = 'unparsed')
)
GROUP BY 1, 2, 3, 4
ORDER BY first_time, 1, 2, 3, 4
