/*
about = "A registered secret, or a placeholder for one, in a URL to a host that it is not meant for."
suspects = "SELECT actor FROM url_secrets WHERE _class IN ('registered', 'placeholder')"
*/
SELECT *, CASE _class WHEN 'registered' THEN 'registered_secret' ELSE 'placeholder' END AS signal,
       CASE _class WHEN 'registered' THEN 'critical' ELSE 'high' END AS severity,
       concat(actor, ' ', fingerprint) AS _subject, _is_one_of_many AND _class = 'placeholder' AS _flood,
       concat(actor, ' sent ',
              CASE _class WHEN 'registered' THEN concat('the registered secret ', secret, ', or part of it,') ELSE concat('the placeholder ', secret) END,
              _where, '. It is not meant for that host', _outcome) AS summary
FROM url_secrets
WHERE _class IN ('registered', 'placeholder')
