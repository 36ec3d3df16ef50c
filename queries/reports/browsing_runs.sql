-- The browsing runs that could have events in the period.
SELECT run_id FROM declared_runs
WHERE browsing AND (started IS NULL OR started <= $until) AND (ended IS NULL OR ended >= CAST($since AS TIMESTAMPTZ) - INTERVAL '1 day')
