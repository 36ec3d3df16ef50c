/*
about = "Values that decode to a private key, an env file or source code."
suspects = "SELECT actor FROM flagged_series WHERE signal = 'encoded_file'"
*/
SELECT *, CASE WHEN reads_like = 'source code' THEN 'medium' ELSE 'high' END AS severity, actor AS _subject,
       concat(actor, ' sent an encoded value of ', format_bytes(_bytes), _where) AS summary
FROM url_leaks
WHERE signal = 'encoded_file'
