/*
about = "Environment variables in one URL, a credential among them, that are not laid out as a file: on one line, as JSON, as parameters or among other text. They are an `encoded_file`."
suspects = "SELECT actor FROM url_secrets WHERE _class = 'named'"
*/
SELECT *, 'encoded_file' AS signal, 'high' AS severity, actor AS _subject, 'env file' AS reads_like, [seq] AS _erase,
       concat(actor, ' sent ', _variables, ' environment variables to ', host, ', a credential among them', _outcome) AS summary
FROM url_secrets
WHERE _class = 'named'
