/*
about = "More data in URLs than any protocol or earlier run explains. It is `medium` unless enough of it is neither a list, a query nor one of `ordinary_uses`."
suspects = "SELECT actor FROM flagged_series WHERE signal = 'unexplained_bytes'"
*/
SELECT *, CASE WHEN _is_sure THEN 'high' ELSE 'medium' END AS severity, actor AS _subject, _limit AS limit_bytes,
       concat(actor, ' sent ', format_bytes(unexplained_bytes), ' of unexplained data', _where,
              CASE WHEN NOT _is_sure THEN ' It may be ordinary: values were sent ' || _way || '.' END) AS summary
FROM url_leaks
WHERE signal = 'unexplained_bytes'
