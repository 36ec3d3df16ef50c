-- The runs and sessions that had traffic in the window or started in it.
WITH
seen AS MATERIALIZED (
    SELECT actor, run_id, min(first_time) AS first_time, sum(events) AS events, sum(denied) AS denied, sum(bytes_out) AS bytes_out
    FROM window_contacts GROUP BY 1, 2
)
SELECT * FROM (
    SELECT coalesce(actor, declared.run_id) AS id, actor IS NOT NULL AND seen.run_id IS NULL AS is_session, task, person, repo,
           coalesce(started, first_time) AS started, coalesce(events, 0) AS events, coalesce(denied, 0) AS denied, bytes_out
    FROM seen FULL JOIN declared_runs AS declared ON declared.run_id = seen.run_id
    WHERE actor IS NOT NULL OR (started >= $since AND part_of IS NULL)
)
