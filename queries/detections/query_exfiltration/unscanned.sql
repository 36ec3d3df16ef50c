/*
about = "Text in a URL that was too long or too deeply encoded to scan."
suspects = "SELECT actor FROM url_secrets WHERE _class = 'unscanned'"
*/
SELECT *, 'unscanned' AS signal, CASE WHEN _browsing OR _expected THEN 'low' ELSE 'medium' END AS severity,
       CASE WHEN _browsing OR _expected THEN concat(host, ' ', secret) ELSE actor END AS _subject,
       _is_one_of_many AND NOT coalesce(_browsing OR _expected, false) AS _flood,
       concat(actor, ' sent text that is ', replace(secret, '_', ' '), ' to decode', _where, _outcome) AS summary
FROM url_secrets
WHERE _class = 'unscanned'
