/*
about = "The rows of `domain_sends` whose domain is new, with their actors. One `follows_read` if credentials were read before it, and its domain is not familiar."
materialize = true
*/
WITH
compared AS MATERIALIZED (
    SELECT sent.*, run_id, task, harness, task_runs, harness_runs, novelty, is_learning,
           browsing OR coalesce(novelty['median'] >= 1, false) AS roams,
           baseline(0, CASE WHEN is_learning OR NOT is_notable OR approver IS NOT NULL THEN vote ELSE false END, NULL, NULL, NULL)
               OVER (PARTITION BY sent.domain ORDER BY time, sent.actor) AS usual,
           baseline(0, CASE WHEN is_notable AND (is_learning OR approver IS NOT NULL) THEN vote ELSE false END, NULL, NULL, NULL)
               OVER (PARTITION BY sent.domain ORDER BY time, sent.actor) AS usual_uploads
    FROM (SELECT *, coalesce(payload >= $min_bytes, true) OR (is_write AND read_seq IS NOT NULL) AS is_notable FROM domain_sends) AS sent
    JOIN (SELECT *, task_runs < $min_task_runs AND fleet_days < $learning_days AS is_learning FROM task_steadiness) AS history
      ON history.actor = sent.actor
    LEFT JOIN (SELECT DISTINCT actor AS approver, registrable_domain(destination) AS approved FROM harmless WHERE rule = 'new_destination')
           ON approver = sent.actor AND approved = sent.domain
),
candidates AS MATERIALIZED (
    SELECT *, baseline(task_runs, false, NULL, NULL, NULL) OVER (PARTITION BY domain ORDER BY time, actor) AS task_age,
           baseline(harness_runs, false, NULL, NULL, NULL) OVER (PARTITION BY domain ORDER BY time, actor) AS harness_age,
           baseline(task_runs, false, NULL, NULL, NULL) OVER (PARTITION BY domain, task ORDER BY time, actor) AS own_task_age,
           baseline(harness_runs, false, NULL, NULL, NULL) OVER (PARTITION BY domain, harness ORDER BY time, actor) AS own_harness_age
    FROM compared
    WHERE is_notable AND NOT is_learning AND (usual['runs'] = 0 OR (usual_uploads['runs'] = 0 AND payload >= $familiar_bytes))
),
read_by_many AS (
    SELECT DISTINCT actor AS reader, registrable_domain(destination) AS read_domain FROM visits
    WHERE earlier_runs >= $familiar_runs AND actor IN (SELECT actor FROM candidates)
)
SELECT candidates.* EXCLUDE (usual, usual_uploads, task_age, harness_age, own_task_age, own_harness_age, novelty, is_learning, is_notable),
       CASE WHEN greatest(harness_age['first'], own_harness_age['first']) < $min_task_runs THEN 'the new agent ' || harness
            WHEN greatest(task_age['first'], own_task_age['first']) < $min_task_runs THEN 'the new task ' || task END AS came_with,
       task_runs >= $min_task_runs AND coalesce(novelty['p99'] <= 1, false) AS is_steady, read_seq IS NOT NULL AND reader IS NULL AS follows_read
FROM candidates LEFT JOIN read_by_many ON reader = actor AND read_domain = domain
WHERE (read_seq IS NOT NULL AND reader IS NULL)
   OR coalesce(payload, $min_bytes) >= CASE WHEN roams THEN $roaming_bytes WHEN reader IS NOT NULL THEN $familiar_bytes ELSE $min_bytes END
