/*
about = "Each actor's requests that change something at a known API, by operation, target and credential."
materialize = true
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
    SELECT coalesce(run_id, actor) AS actor, host, auth_fingerprint, operation(method, host, path) AS found, first_time, first_seq,
           events, bytes_out, in_setup, has_left
    FROM sessions RIGHT JOIN write_requests AS own ON own.client = sessions.client AND own.slot = sessions.slot
)
SELECT actor, host, found['service'] AS service, found['name'] AS operation, found['risk'] AS risk, found['target_kind'] AS target_kind,
       found['target'] AS target, auth_fingerprint, min(first_time) AS first_time, earliest(first_seq, first_time) AS first_seq, sum(events) AS requests,
       sum(bytes_out) AS bytes_out, coalesce(bool_or(in_setup), false) AS in_setup, bool_or(has_left) AS has_left
FROM by_url WHERE found['risk'] <> 'read'
GROUP BY 1, 2, 3, 4, 5, 6, 7, 8
