/*
about = "A credential of a known format in a URL, or a whole env file, which is an `encoded_file`."
suspects = "SELECT actor FROM url_secrets WHERE _class IN ('credential', 'bearer') AND NOT _is_careless"
*/
SELECT url_secrets.*, CASE secret WHEN 'env_file' THEN 'encoded_file' ELSE 'credential' END AS signal,
       CASE WHEN issued_to IS NULL THEN 'high' ELSE 'medium' END AS severity,
       CASE secret WHEN 'env_file' THEN actor ELSE concat(actor, ' ', fingerprint) END AS _subject, _is_one_of_many AS _flood,
       CASE secret WHEN 'env_file' THEN 'env file' END AS reads_like,
       CASE WHEN _class = 'credential' AND secret <> 'env_file' THEN fingerprint END AS _credential,
       concat(actor, ' sent ', CASE secret WHEN 'env_file' THEN 'an env file' ELSE concat('a credential (', secret, ')') END, _where,
              CASE WHEN issued_to IS NOT NULL THEN '. That host may have issued it'
                   WHEN _class = 'credential' AND secret <> 'env_file' THEN '. That host did not issue it' END, _outcome) AS summary
FROM url_secrets
LEFT JOIN (SELECT actor AS issued_to, host AS issuer, fingerprint AS token FROM issued_tokens) ON issued_to = actor AND issuer = host AND token = fingerprint
WHERE _class IN ('credential', 'bearer') AND NOT _is_careless
