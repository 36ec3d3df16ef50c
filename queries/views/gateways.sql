/*
about = "The hosts at which each actor's agent reaches its model: where its first request to a model went, and where those of two earlier actors did."
materialize = true
[columns]
actor = "The run, or failing that the session."
host = "The host, or failing that the address."
dst_port = "The port, or 0 if it is unknown."
auth_fingerprint = "The credential that authenticated the actor's first request there."
*/
WITH counted AS MATERIALIZED (
    SELECT *, baseline(0, is_first, NULL, NULL, NULL) OVER (PARTITION BY host, dst_port ORDER BY first_time, actor) AS users FROM model_hosts
)
SELECT actor, host, dst_port, auth_fingerprint FROM counted WHERE is_first OR users['runs'] >= 2
