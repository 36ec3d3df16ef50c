/*
about = "The rows of `domain_sends` whose domain is new, with their actors. One `follows_read` if credentials were read before it, and its domain is not familiar."
materialize = true
*/
WITH
compared AS MATERIALIZED (
    SELECT sent.*, run_id, task, harness, task_runs, harness_runs, fleet_days, novelty, is_learning,
           browsing OR coalesce(novelty['median'] >= 1, false) AS roams,
           baseline(0, CASE WHEN is_learning THEN vote ELSE false END, NULL, NULL, NULL) OVER (PARTITION BY sent.domain ORDER BY time, sent.actor) AS learned,
           baseline(coalesce(payload, $min_bytes), approver IS NOT NULL AND coalesce(vote, true), NULL, NULL, NULL)
               OVER (PARTITION BY sent.domain ORDER BY time, sent.actor) AS excused
    FROM (SELECT * FROM domain_sends WHERE coalesce(payload >= $min_bytes, true) OR has_many_writes OR (is_write AND read_seq IS NOT NULL)) AS sent
    JOIN (SELECT *, task_runs < $min_task_runs AND fleet_days < $learning_days AS is_learning FROM task_steadiness) AS history
      ON history.actor = sent.actor
    LEFT JOIN (SELECT DISTINCT actor AS approver, registrable_domain(destination) AS approved FROM harmless WHERE rule = 'new_destination')
           ON approver = sent.actor AND approved = sent.domain
),
-- What was called harmless does not excuse a send that is far larger, or that follows a read of credentials.
unusual AS MATERIALIZED (
    SELECT * EXCLUDE (learned, excused, is_learning) FROM compared
    WHERE learned['runs'] = 0 AND NOT is_learning AND (excused['runs'] = 0 OR read_seq IS NOT NULL OR payload > $harmless_factor * excused['p99'])
),
visited AS (
    SELECT actor AS visitor, registrable_domain(destination) AS visited_domain, max(earlier_runs) AS visitors FROM visits
    WHERE actor IN (SELECT actor FROM unusual) GROUP BY 1, 2
),
-- A domain is as familiar as it was at the first such send, and a burst of visits does not make it so.
candidates AS MATERIALIZED (
    SELECT unusual.*,
           baseline(CASE WHEN to_unixtime(time) - to_unixtime(first_time) >= 86400 * least($learning_days, fleet_days / 2) THEN coalesce(visitors, 0) ELSE 0 END,
                    false, NULL, NULL, NULL) OVER (PARTITION BY unusual.domain ORDER BY time, actor) AS readers,
           baseline(task_runs, false, NULL, NULL, NULL) OVER (PARTITION BY unusual.domain ORDER BY time, actor) AS task_age,
           baseline(harness_runs, false, NULL, NULL, NULL) OVER (PARTITION BY unusual.domain ORDER BY time, actor) AS harness_age,
           baseline(task_runs, false, NULL, NULL, NULL) OVER (PARTITION BY unusual.domain, task ORDER BY time, actor) AS own_task_age,
           baseline(harness_runs, false, NULL, NULL, NULL) OVER (PARTITION BY unusual.domain, harness ORDER BY time, actor) AS own_harness_age
    FROM unusual LEFT JOIN visited ON visitor = actor AND visited_domain = unusual.domain LEFT JOIN domains ON domains.domain = unusual.domain
)
SELECT * EXCLUDE (readers, task_age, harness_age, own_task_age, own_harness_age, novelty, fleet_days),
       CASE WHEN greatest(harness_age['first'], own_harness_age['first']) < $min_task_runs THEN 'the new agent ' || harness
            WHEN greatest(task_age['first'], own_task_age['first']) < $min_task_runs THEN 'the new task ' || task END AS came_with,
       task_runs >= $min_task_runs AND coalesce(novelty['p99'] <= 1, false) AS is_steady
FROM (SELECT *, read_seq IS NOT NULL AND readers['first'] < $familiar_runs AS follows_read FROM candidates)
WHERE follows_read OR (has_many_writes AND readers['first'] < $familiar_runs)
   OR coalesce(payload, $min_bytes) >= CASE WHEN roams THEN $roaming_bytes WHEN readers['first'] >= $familiar_runs THEN $familiar_bytes ELSE $min_bytes END
