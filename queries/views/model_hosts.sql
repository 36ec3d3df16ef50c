/*
about = "For each actor, the hosts to which it sent requests that look like calls to a model's API. Anyone can choose such a path: `gateways` has the hosts that are believed."
materialize = true
[columns]
actor = "The run, or failing that the session."
host = "The host, or failing that the address."
dst_port = "The port, or 0 if it is unknown."
first_time = "When the first such request started."
auth_fingerprint = "The credential that authenticated that request."
is_first = "Whether the actor's first such request went here, before any tool call. For a session, its client's first of the day."
*/
WITH seen AS (
    SELECT coalesce(run_id, actor) AS actor, coalesce(run_id, left(actor, -7)) AS agent, kind, host, dst_port,
           min(first_time) AS first_time, min(min_seq) AS first_seq, first_value(auth_fingerprint ORDER BY first_time, min_seq) AS auth_fingerprint
    FROM sessions RIGHT JOIN model_requests AS own ON own.client = sessions.client AND own.slot = sessions.slot
    GROUP BY 1, 2, 3, 4, 5
)
SELECT actor, host, dst_port, first_time, auth_fingerprint, is_first
FROM (SELECT *, row_number() OVER (PARTITION BY agent ORDER BY first_time, first_seq) = 1 AS is_first FROM seen)
WHERE host IS NOT NULL
