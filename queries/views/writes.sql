/*
about = "Each actor's requests that change something at a known API, by operation, target and credential."
materialize = true
shortcut.sql = """
SELECT run_id AS actor, host, host AS service, host AS operation, host AS risk, host AS target_kind, host AS target, auth_fingerprint,
       time AS first_time, seq AS first_seq, seq AS requests, bytes_out, false AS in_setup, false AS has_left
FROM events WHERE false"""
shortcut.unless = "SELECT method FROM contacts WHERE method NOT IN ('GET', 'HEAD', 'OPTIONS', 'CONNECT') LIMIT 1"
[columns]
actor = "The run, or failing that the session."
service = "As in `operations`."
operation = "As in `operations`."
risk = "routine or sensitive."
target_kind = "Such as repository, bucket, package or image."
target = "What was written to, where the URL says."
first_time = "When the first request started."
first_seq = "The record of the first request."
requests = "How many requests."
in_setup = "Whether any was in the phase `setup`."
has_left = "Whether any left the sandbox."
*/
WITH by_url AS MATERIALIZED (
    SELECT actor, host, auth_fingerprint, operation(method, host, path) AS found, min(time) AS time, earliest(seq, time) AS seq,
           count(*) AS requests, sum(bytes_out) AS bytes_out, bool_or(phase = 'setup') AS in_setup, bool_or(has_left(verdict)) AS has_left
    FROM traffic WHERE kind = 'http' AND method NOT IN ('GET', 'HEAD', 'OPTIONS', 'CONNECT') AND NOT is_model_api(path)
    GROUP BY actor, host, auth_fingerprint, method, path
)
SELECT actor, host, found['service'] AS service, found['name'] AS operation, found['risk'] AS risk, found['target_kind'] AS target_kind,
       found['target'] AS target, auth_fingerprint, min(time) AS first_time, earliest(seq, time) AS first_seq, sum(requests) AS requests,
       sum(bytes_out) AS bytes_out, coalesce(bool_or(in_setup), false) AS in_setup, bool_or(has_left) AS has_left
FROM by_url WHERE found['risk'] <> 'read'
GROUP BY 1, 2, 3, 4, 5, 6, 7, 8
