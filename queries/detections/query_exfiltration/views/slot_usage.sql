/*
about = "How many bytes each slot carried. It `is_suspect` if that would be a finding with no history, and then never makes the slot normal."
materialize = true
*/
WITH
carried AS MATERIALIZED (SELECT own.* FROM paging RIGHT ANTI JOIN all_series AS own ON own.actor = paging.actor AND own.series = paging.series),
suspects AS (
    SELECT actor, series, holds_secret OR hides_text AS is_never_normal, host_bytes >= $browsing_bytes AS exceeds_browsing
    FROM (
        SELECT *, sum(bytes) OVER (PARTITION BY actor, destination ORDER BY log_bytes RANGE BETWEEN UNBOUNDED PRECEDING AND $size_spread FOLLOWING) AS host_bytes,
                  sum(bytes) OVER (PARTITION BY actor ORDER BY log_bytes RANGE BETWEEN UNBOUNDED PRECEDING AND $size_spread FOLLOWING) AS run_bytes
        FROM carried
        WHERE actor IN (SELECT actor FROM carried GROUP BY 1 HAVING bool_or(holds_secret) OR sum(bytes) >= least($known_host_bytes, $new_host_bytes, $run_bytes))
    )
    WHERE holds_secret OR host_bytes >= least($known_host_bytes, $new_host_bytes) OR run_bytes >= $run_bytes
)
-- A slot is measured by the data that it carries, so that long, repetitive values do not make room for dense ones.
SELECT used.actor, used.destination, slot, coalesce(carried.bytes, CAST(characters * $bytes_per_character AS BIGINT)) AS bytes,
       first_use, suspects.actor IS NOT NULL AS is_suspect,
       coalesce(exceeds_browsing AND used.series <> '', false) AS exceeds_browsing,
       coalesce(is_never_normal AND used.series <> '', false) AS is_never_normal
FROM suspects RIGHT JOIN used_slots AS used ON suspects.actor = used.actor AND suspects.series = used.series
LEFT JOIN carried ON carried.actor = used.actor AND carried.series = used.series AND used.series <> ''
WHERE has_history
