/*
about = "The credentials that each actor used at each domain, and whether its task or its person had used them as their only one there."
materialize = true
*/
WITH
used AS (
    SELECT actor, registrable_domain(host) AS domain, auth_fingerprint AS fingerprint, min(host) AS host, min(first_time) AS first_time,
           max(last_time) AS last_time, sum(requests) AS requests, bool_or(has_written) AS has_written
    FROM (
        SELECT actor, host, auth_fingerprint, min(time) AS first_time, max(time) AS last_time, count(*) AS requests,
               bool_or(method IN ('POST', 'PUT', 'PATCH')) AS has_written
        FROM traffic WHERE kind = 'http' AND auth_fingerprint IS NOT NULL GROUP BY 1, 2, 3
    )
    GROUP BY 1, 2, 3
),
voting AS MATERIALIZED (
    SELECT used.*, used.actor AS voter, actors.run_id, task, person, vote, started,
           count(*) OVER (PARTITION BY used.actor, domain) AS credentials
    FROM used JOIN actors ON actors.actor = used.actor
),
compared AS MATERIALIZED (
    SELECT * EXCLUDE (voter),
           baseline(0, CASE WHEN credentials = 1 THEN vote ELSE false END, NULL, NULL, NULL)
               OVER (PARTITION BY task, domain, fingerprint ORDER BY first_time, voter) AS of_task,
           baseline(0, CASE WHEN credentials = 1 AND person IS NOT NULL THEN vote ELSE false END, NULL, NULL, NULL)
               OVER (PARTITION BY person, domain, fingerprint ORDER BY first_time, voter) AS of_person
    FROM voting
)
SELECT * EXCLUDE (of_task, of_person), of_task['runs'] + of_person['runs'] > 0 AS is_known FROM compared
