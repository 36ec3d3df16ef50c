/*
about = "A lone encoded value in a parameter that is not yet normal. All runs share one finding for a parameter."
suspects = "SELECT actor FROM flagged_series WHERE signal = 'odd_value'"
*/
SELECT *, 'low' AS severity, concat(_destination, ' ', parameter) AS _subject,
       concat(actor, ' sent an encoded value of ', format_bytes(_bytes), _where) AS summary
FROM url_leaks
WHERE signal = 'odd_value'
