/*
about = "The requests under such a credential. It is `high` if they made a sensitive operation, such as an upload to a model provider."
suspects = "SELECT actor FROM extra_credentials"
*/
SELECT seq, time, extra.actor, extra.run_id, task, extra.host, fingerprint, requests, operation, fingerprint AS _credential, fingerprint AS _traits,
       CASE WHEN operation IS NOT NULL THEN 'high' WHEN has_written THEN 'medium' ELSE 'low' END AS severity,
       concat(extra.actor, ' made ', counted(requests, 'request'), ' to ', extra.host, ' under the credential ', fingerprint, ', to ' || operation,
              '. The run has another for that service, and neither its task nor its person had used this one.') AS summary
FROM extra_credentials AS extra
JOIN traffic ON traffic.actor = extra.actor AND auth_fingerprint = fingerprint AND traffic.host = extra.host
