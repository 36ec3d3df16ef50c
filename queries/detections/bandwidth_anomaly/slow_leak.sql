/*
about = "Many uploads to one destination that are each unusual and too small to report, by one person, one credential or the fleet. It is `medium` if it takes rerouted uploads to reach the limit."
subject = "fleet"
suspects = "SELECT actor FROM slow_uploads"
*/
WITH
candidates AS MATERIALIZED (
    SELECT subject_order, subject, destination, actor, runs_so_far, visits_so_far, excess, CASE WHEN is_rerouted THEN 0 ELSE excess END AS added,
           to_unixtime(started) / 86400.0 AS day
    FROM (
        SELECT subject AS sender, destination AS host FROM slow_uploads
        GROUP BY 1, 2 HAVING sum(excess) >= $slow_bytes * least($slow_day_factor, 1, $slow_month_factor)
    )
    JOIN slow_uploads ON subject = sender AND destination = host
),
-- A window ends at an unusual run, so nothing that comes later can dilute it.
windows AS (
    SELECT *, sliding_totals(excess, day, days) OVER own AS of_excess, sliding_totals(added, day, days) OVER own AS of_added,
           sliding_totals(runs_so_far, day, days) OVER own AS of_runs, sliding_totals(visits_so_far, day, days) OVER own AS of_visits
    FROM (VALUES (1, $slow_short_days, $slow_day_factor), (2, $slow_days, 1.0), (3, $slow_long_days, $slow_month_factor))
         AS spans(span, days, window_factor)
    CROSS JOIN candidates
    WINDOW own AS (PARTITION BY subject, destination, span ORDER BY day)
),
-- Chance makes a few of very many runs unusual, so they must also be a fair share. Each run counts for the narrowest subject that qualifies.
leaks AS MATERIALIZED (
    SELECT subject, destination, days, excess, odd_runs, is_added,
           row_number() OVER (PARTITION BY destination, subject ORDER BY is_added DESC, excess DESC, days, actor) AS place
    FROM (
        SELECT *, min(subject_order) OVER (PARTITION BY destination, actor, is_added) AS narrowest
        FROM (
            SELECT subject_order, subject, destination, actor, days, window_factor, of_excess['sum'] AS excess, of_excess['count'] AS odd_runs,
                   of_added['sum'] >= $slow_bytes * window_factor AS is_added,
                   least(runs_so_far - of_runs['min'], visits_so_far - of_visits['min']) AS runs_meanwhile
            FROM windows
        )
        WHERE excess >= $slow_bytes * window_factor AND odd_runs >= $slow_runs AND odd_runs / $slow_share > runs_meanwhile
    )
    WHERE subject_order = narrowest
)
SELECT seq, time, run_id, task, CASE WHEN destination NOT LIKE '(%' THEN destination END AS host,
       CASE WHEN is_added THEN 'high' ELSE 'medium' END AS severity, 'slow_leak' AS signal, subject, actor, layer, nullif(phase, '') AS phase,
       CAST(excess AS BIGINT) AS bytes_out, bytes AS _size, task AS _traits, CASE WHEN destination NOT LIKE '(%' THEN registrable_domain(destination) END AS _case,
       concat('Runs of ', subject, ' uploaded ', format_bytes(excess), ' more than is normal to ', destination,
              ' within ', counted(days, 'day'), ', in ', odd_runs, ' uploads that were each too small to report.',
              CASE WHEN NOT is_added THEN ' Some of them skipped a host to which their peers upload, so this may have taken its place.' END) AS summary
FROM (
    SELECT leaks.*, actor, run_id, task, layer, phase, bytes, seq, time
    FROM leaks JOIN slow_uploads AS own ON own.subject = leaks.subject AND own.destination = leaks.destination
    WHERE place = 1
)
