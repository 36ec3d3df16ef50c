/*
about = "`events`, in which a proxy's row has the run of the eBPF connection that made it. A row that only its address would attribute has no run while the kernel sees another run on that address."
shortcut.sql = "SELECT * FROM events"
shortcut.unless = "SELECT seq FROM events WHERE unbound_address IS NOT NULL LIMIT 1"
*/
WITH
-- When each run was seen on an address that is not its alone.
sharers AS MATERIALIZED (
    SELECT src_ip, run_id, min(time) AS since, max(coalesce(end_time, time)) AS until
    FROM events WHERE unbound_address IS NOT NULL AND NOT is_misdated(coalesce(end_time, time), received) GROUP BY 1, 2
),
by_address AS (
    SELECT *, max(sharer) OVER (PARTITION BY src_ip ORDER BY time, seq NULLS FIRST ROWS UNBOUNDED PRECEDING) AS last_sharer
    FROM (
        SELECT origin, seq, time, src_ip, run_id, NULL AS sharer
        FROM (SELECT DISTINCT src_ip AS client FROM sharers) JOIN events ON src_ip = client
        WHERE layer = 'proxy' AND (run_id IS NULL OR (attributed_by = 'binding' AND coalesce(proxy_user, tap, container) IS NULL))
        UNION ALL
        SELECT NULL AS origin, NULL AS seq, since, src_ip, run_id, named_struct('until', until, 'run', run_id) FROM sharers WHERE run_id IS NOT NULL
    )
),
moved AS MATERIALIZED (
    SELECT own.origin AS moved_origin, own.seq AS moved_seq, sensed.run_id AS new_run, sensor_phase AS new_phase
    FROM request_processes AS sensed
    RIGHT JOIN by_address AS own ON sensed.seq = own.seq AND sensed.origin = own.origin
    WHERE own.seq IS NOT NULL AND (sensed.run_id IS DISTINCT FROM own.run_id)
      AND (sensed.run_id IS NOT NULL OR (time <= last_sharer['until'] AND last_sharer['run'] <> own.run_id))
)
SELECT events.* FROM moved RIGHT ANTI JOIN events ON moved_seq = seq AND moved_origin = origin
UNION ALL
SELECT events.* REPLACE (new_run AS run_id, new_phase AS phase,
                         arrow_cast(CASE WHEN new_run IS NULL THEN 'conflict' ELSE 'connection' END, 'Utf8View') AS attributed_by)
FROM moved JOIN events ON moved_seq = seq AND moved_origin = origin
