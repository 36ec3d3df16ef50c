/*
about = "The rows of `series_values` in slots that earlier runs have not made normal. Those explain as much as they sent in a slot themselves. Browsing is judged with no history, and makes none."
materialize = true
*/
WITH
excused AS (
    SELECT DISTINCT usage.actor, usage.destination, slot
    FROM harmless JOIN slot_usage AS usage ON usage.actor = harmless.actor
    WHERE rule = 'query_exfiltration' AND signal IN ('unexplained_bytes', 'encoded_file', 'split_credential')
      AND coalesce(harmless.destination = ltrim(usage.destination, '*.'), true)
),
compared AS MATERIALIZED (
    SELECT usage.*, run_id, task, browsing,
           baseline(bytes, CASE WHEN browsing OR (is_suspect AND excused.actor IS NULL) THEN false ELSE vote END, person, NULL, NULL)
               OVER (PARTITION BY usage.destination, usage.slot ORDER BY greatest(started, first_use), usage.actor) AS normal
    FROM excused RIGHT JOIN slot_usage AS usage ON excused.actor = usage.actor AND excused.destination = usage.destination AND excused.slot = usage.slot
    JOIN actors ON actors.actor = usage.actor
),
unusual AS MATERIALIZED (
    SELECT compared.actor, run_id, task, browsing, compared.destination, slot, normal['runs'] AS normal_runs, normal['p99'] AS normal_bytes,
           coalesce(earlier_runs, 0) AS host_runs
    FROM compared LEFT JOIN visits ON visits.actor = compared.actor AND visits.destination = compared.destination
    WHERE is_never_normal
       OR CASE WHEN browsing THEN exceeds_browsing
               ELSE NOT (normal['runs'] >= $trusted_runs AND normal['people'] >= $trusted_people AND bytes <= $normal_factor * normal['p99'] + $normal_slack) END
    UNION ALL
    SELECT used.actor, run_id, task, browsing, destination, slot, 0 AS normal_runs, NULL AS normal_bytes, 0 AS host_runs
    FROM used_slots AS used JOIN actors ON actors.actor = used.actor WHERE NOT has_history AND NOT (browsing AND series = '')
)
SELECT series_values.*, run_id, task, browsing, normal_runs, normal_bytes, host_runs
FROM unusual JOIN series_values USING (actor, destination, slot)
