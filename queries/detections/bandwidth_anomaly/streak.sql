/*
about = "A slow leak in uploads of an ordinary size: nearly every one of a person's runs sends more than the median."
suspects = "SELECT actor FROM upload_streaks"
*/
SELECT seq, time, run_id, task, CASE WHEN destination NOT LIKE '(%' THEN destination END AS host, 'high' AS severity, 'streak' AS signal,
       concat('person ', person) AS subject, actor, layer, nullif(phase, '') AS phase, CAST(excess AS BIGINT) AS bytes_out,
       -CAST(excess AS BIGINT) AS _rank, bytes AS _size, task AS _traits, CASE WHEN destination NOT LIKE '(%' THEN registrable_domain(destination) END AS _case,
       concat('In a stretch of at least ', runs, ' runs of person ', person, ', nearly all sent more to ', destination, ' than was the median for ',
              coalesce(task, 'the fleet'), ', by ', format_bytes(excess), ' in all.') AS summary
FROM (
    SELECT *, avg(bytes_out) OVER (PARTITION BY actor, destination) AS mean_bytes_out
    FROM upload_streaks JOIN upload_events USING (actor, layer, phase, destination)
)
WHERE bytes_out >= $evidence_share * mean_bytes_out
