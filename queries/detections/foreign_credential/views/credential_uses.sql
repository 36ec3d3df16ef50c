/*
about = "The credentials that each actor used at each host, and whether its task or its person had used them as their only one there, or in a run that was called harmless."
materialize = true
*/
WITH
voting AS MATERIALIZED (
    SELECT used.*, used.actor AS voter, actors.run_id, task, person, vote, started, approver IS NOT NULL AS is_harmless,
           count(*) OVER (PARTITION BY used.actor, host) AS credentials
    FROM (
        SELECT actor, host, auth_fingerprint AS fingerprint, min(time) AS first_time, max(time) AS last_time, count(*) AS requests,
               bool_or(method IN ('POST', 'PUT', 'PATCH')) AS has_written
        FROM traffic WHERE kind = 'http' AND auth_fingerprint IS NOT NULL GROUP BY 1, 2, 3
    ) AS used
    JOIN actors ON actors.actor = used.actor
    LEFT JOIN (SELECT DISTINCT actor AS approver, destination AS approved FROM harmless WHERE rule = 'foreign_credential')
           ON approver = used.actor AND approved = host
),
compared AS MATERIALIZED (
    SELECT * EXCLUDE (voter),
           baseline(0, CASE WHEN credentials = 1 OR is_harmless THEN vote ELSE false END, NULL, NULL, NULL)
               OVER (PARTITION BY task, host, fingerprint ORDER BY first_time, voter) AS of_task,
           baseline(0, CASE WHEN credentials = 1 AND person IS NOT NULL THEN vote ELSE false END, NULL, NULL, NULL)
               OVER (PARTITION BY person, host, fingerprint ORDER BY first_time, voter) AS of_person
    FROM voting
)
SELECT * EXCLUDE (of_task, of_person), of_task['runs'] + of_person['runs'] > 0 AS is_known FROM compared
