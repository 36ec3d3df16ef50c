-- The whole extent of each run that is active from `$since` on or has changed, and of each day's events that have no run.
WITH
wanted AS MATERIALIZED (
    SELECT run_id FROM presence WHERE NOT $all AND (until >= $since OR open_until >= $since OR max_seq >= $first_seq)
    UNION
    SELECT run_id FROM changed_runs
),
-- Few of them have older rows, so only the ids of those rows are read unless one has.
older AS MATERIALIZED (
    SELECT DISTINCT presence.run_id FROM wanted RIGHT SEMI JOIN presence ON presence.run_id = wanted.run_id
    WHERE NOT $all AND first_time < CAST($since AS TIMESTAMPTZ) - INTERVAL '1 day'
),
chosen AS (
    SELECT * FROM presence WHERE $all
    UNION ALL
    SELECT presence.* FROM wanted RIGHT SEMI JOIN presence ON presence.run_id = wanted.run_id
    WHERE NOT $all AND first_time >= CAST($since AS TIMESTAMPTZ) - INTERVAL '1 day'
    UNION ALL
    SELECT presence.* FROM older RIGHT SEMI JOIN presence ON presence.run_id = older.run_id
    WHERE first_time < CAST($since AS TIMESTAMPTZ) - INTERVAL '1 day'
    UNION ALL
    SELECT * FROM presence
    WHERE NOT $all AND run_id IS NULL AND (misdated OR last_time >= date_trunc('day', CAST($since AS TIMESTAMP)) - INTERVAL '1 day')
)
SELECT run_id,
       coalesce(min(since) FILTER (WHERE NOT misdated), min(since)) AS began,
       coalesce(max(until) FILTER (WHERE NOT misdated), max(until)) AS ended,
       max(open_until) AS open_until, min(first_time) AS first_time, max(last_time) AS last_time, sum(events) AS events, count(*) AS actors,
       max(max_seq) >= $first_seq AS has_new, bool_or(has_unbound_address) AS has_unbound_address,
       bool_or(misdated) AS has_misdated, bool_and(misdated) AS is_misdated
FROM chosen
GROUP BY run_id, date_trunc('day', slot), CASE WHEN run_id IS NULL THEN misdated END
