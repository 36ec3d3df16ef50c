/*
about = "`event_secrets`, with what each secret was doing there."
materialize = true
[columns]
purpose = "`own_key`: the agent's key, in a header to its gateway. `model`: in the body of the agent's request to its model. `local`: in content that a tool call or a command was given, with no URL. Otherwise `other`."
*/
WITH at_gateway AS (
    SELECT secrets.*, gateways.actor IS NOT NULL AS is_gateway,
           -- A request under another key could be read by whoever owns that key.
           gateways.actor IS NOT NULL AND is_model_request AND coalesce(secrets.auth_fingerprint = gateways.auth_fingerprint, true) AS is_to_model,
           gateways.actor IS NOT NULL AND is_model_request AND place = 'header' AND class = 'credential' AND regexp_like(kind, '^(anthropic|openai|google)_.*key$')
               AND coalesce(secrets.auth_fingerprint IN (fingerprint, gateways.auth_fingerprint), true) AS authenticates
    FROM gateways
    RIGHT JOIN event_secrets AS secrets
            ON secrets.actor = gateways.actor AND secrets.host = gateways.host AND coalesce(secrets.dst_port, 0) = gateways.dst_port
)
SELECT * EXCLUDE (is_gateway, is_to_model, authenticates),
       CASE WHEN is_gateway AND place = 'header' AND bool_or(authenticates) OVER (PARTITION BY actor, host, fingerprint) THEN 'own_key'
            WHEN is_to_model AND place = 'body' THEN 'model'
            WHEN in_content AND host IS NULL AND mcp_server IS NULL AND NOT has_url THEN 'local'
            ELSE 'other' END AS purpose
FROM at_gateway
