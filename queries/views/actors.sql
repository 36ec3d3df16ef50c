/*
about = "Each run or session that has traffic, with what baselines need to know of it."
materialize = true
[columns]
actor = "The run, or failing that the session."
person = "Who started it. For a session, its client."
started = "When its first event started, but not before its run did, nor more than a day before it ended."
browsing = "Whether it browses the web. False unless declared."
vote = "For `baseline`: false after a leaked secret or a finding that was confirmed, and otherwise NULL."
*/
WITH leaked AS (
    SELECT DISTINCT actor FROM secret_uses
    WHERE class IN ('registered', 'credential') AND NOT expected AND purpose = 'other' AND (place <> 'command' OR has_url)
),
confirmed AS (
    SELECT DISTINCT actor FROM findings WHERE was_confirmed AND rule NOT IN ('broad_allowlist', 'stale_rule', 'collector_silent')
)
SELECT seen.actor, seen.run_id, runs.task,
       CASE WHEN seen.run_id IS NULL THEN split_part(seen.actor, '@', 1) ELSE runs.person END AS person,
       runs.credentials, runs.isolation, coalesce(runs.browsing, false) AS browsing,
       least(greatest(seen.started, runs.started, spans.started), spans.ended) AS started,
       CASE WHEN leaked.actor IS NOT NULL OR confirmed.actor IS NOT NULL THEN false END AS vote
FROM (SELECT actor, run_id, min(first_time) AS started FROM flows GROUP BY 1, 2) AS seen
JOIN actor_spans AS spans ON spans.actor = seen.actor
LEFT JOIN declared_runs AS runs ON runs.run_id = seen.run_id
LEFT JOIN leaked ON leaked.actor = seen.actor
LEFT JOIN confirmed ON confirmed.actor = seen.actor
