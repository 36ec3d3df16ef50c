/*
about = "Each run or session, also one with no traffic, with how much history its task and the fleet had before it."
materialize = true
[columns]
actor = "The run, or failing that the session."
person = "As in `actors`."
browsing = "As in `actors`."
vote = "As in `actors`."
started = "As in `actor_spans`."
task_runs = "How many actors of its task came before it. Those with no task count as one task."
harness_runs = "How many actors with its `harness` came before it."
fleet_days = "How many days after the fleet's first actor it started."
task_days = "The same, after its task's first."
own_repo = "Its `repo` as `owner/name`, in lower case."
*/
WITH counted AS MATERIALIZED (
    SELECT spans.actor, spans.run_id, runs.task, coalesce(actors.person, runs.person) AS person, runs.repo, runs.harness,
           coalesce(runs.browsing, false) AS browsing, actors.vote, spans.started,
           baseline(to_unixtime(spans.started), false, NULL, NULL, NULL) OVER (PARTITION BY runs.task ORDER BY spans.started, spans.actor) AS in_task,
           baseline(NULL, false, NULL, NULL, NULL) OVER (PARTITION BY runs.harness ORDER BY spans.started, spans.actor) AS in_harness,
           baseline(to_unixtime(spans.started), false, NULL, NULL, NULL)
               OVER (PARTITION BY spans.actor IS NULL ORDER BY spans.started, spans.actor) AS in_fleet
    FROM actor_spans AS spans
    LEFT JOIN declared_runs AS runs ON runs.run_id = spans.run_id
    LEFT JOIN actors ON actors.actor = spans.actor
)
SELECT * EXCLUDE (in_task, in_harness, in_fleet), in_task['earlier'] AS task_runs, in_harness['earlier'] AS harness_runs,
       (to_unixtime(started) - in_fleet['first']) / 86400 AS fleet_days, (to_unixtime(started) - in_task['first']) / 86400 AS task_days,
       regexp_replace(lower(repo), '^(?:\w+://[^/]+/|[^/]+:|[^/]+\.[^/]+/)?(.+?/.*?|[^/]*?)(?:\.git)?/?$', '\1') AS own_repo
FROM counted
