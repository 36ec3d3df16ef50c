/*
about = "A credential that appears once the values of a series are joined."
suspects = "SELECT actor FROM flagged_series WHERE signal = 'split_credential'"
*/
SELECT *, 'high' AS severity, actor AS _subject, concat(actor, ' sent a credential (', secret, ') in pieces', _where) AS summary
FROM url_leaks
WHERE signal = 'split_credential'
