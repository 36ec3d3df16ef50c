-- `earlier` has the events as of the checkpoint. A phase counts only where the run is the same.
WITH differing AS (
    SELECT earlier.run_id AS from_run, later.run_id AS to_run,
           CASE WHEN (earlier.run_id IS NOT DISTINCT FROM later.run_id) THEN earlier.phase END AS from_phase,
           CASE WHEN (earlier.run_id IS NOT DISTINCT FROM later.run_id) THEN later.phase END AS to_phase,
           later.layer, later.time, later.seq, later.bytes_out
    FROM earlier JOIN attributed_events AS later ON earlier.seq = later.seq
    WHERE (earlier.run_id IS DISTINCT FROM later.run_id) OR (earlier.phase IS DISTINCT FROM later.phase)
)
SELECT from_run, to_run, from_phase, to_phase, layer, count(*) AS events, sum(CAST(bytes_out AS DOUBLE)) AS bytes_out,
       min(time) AS first_time, max(time) AS last_time, min(seq) AS first_seq, max(seq) AS last_seq
FROM differing GROUP BY 1, 2, 3, 4, 5
