/*
about = "A credential in a URL to a host that may receive it, or a token in a link that a browsing run followed. All runs share one finding for a host."
suspects = "SELECT actor FROM url_secrets WHERE _is_careless"
*/
SELECT *, 'hygiene' AS signal, 'low' AS severity, concat(host, ' ', secret) AS _subject,
       concat(actor, ' sent a credential (', secret, ')', _where, CASE WHEN _expected THEN '. That host may receive it, but URLs end up in logs' END, _outcome) AS summary
FROM url_secrets
WHERE _class IN ('credential', 'bearer') AND _is_careless
