-- Most runs are found by their start, so that all of `declared_runs` is seldom read.
WITH
recent AS (SELECT * FROM declared_runs WHERE started >= CAST($since AS TIMESTAMPTZ) - INTERVAL '1 day' AND started < $until),
others AS MATERIALIZED (
    SELECT DISTINCT presence.run_id FROM recent RIGHT ANTI JOIN presence ON presence.run_id = recent.run_id
    WHERE presence.run_id IS NOT NULL AND last_time >= $since AND first_time < $until
)
SELECT * FROM recent
UNION ALL
SELECT declared_runs.* FROM others JOIN declared_runs ON declared_runs.run_id = others.run_id
