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
    SELECT subject_order, subject, destination, actor, runs_so_far, visits_so_far, unnest([$slow_short_days, $slow_days, $slow_long_days]) AS days,
           unnest([$slow_day_factor, 1.0, $slow_month_factor]) AS window_factor,
           unnest([sum(excess) OVER a_day, sum(excess) OVER a_week, sum(excess) OVER a_month]) AS excess,
           unnest([sum(added) OVER a_day, sum(added) OVER a_week, sum(added) OVER a_month]) AS added,
           unnest([count(*) OVER a_day, count(*) OVER a_week, count(*) OVER a_month]) AS odd_runs,
           unnest([min(runs_so_far) OVER a_day, min(runs_so_far) OVER a_week, min(runs_so_far) OVER a_month]) AS runs_before,
           unnest([min(visits_so_far) OVER a_day, min(visits_so_far) OVER a_week, min(visits_so_far) OVER a_month]) AS visits_before
    FROM candidates
    WINDOW a_day AS (PARTITION BY subject, destination ORDER BY day RANGE $slow_short_days PRECEDING),
           a_week AS (PARTITION BY subject, destination ORDER BY day RANGE $slow_days PRECEDING),
           a_month AS (PARTITION BY subject, destination ORDER BY day RANGE $slow_long_days PRECEDING)
),
-- Chance makes a few of very many runs unusual, so they must also be a fair share. Each run counts for the narrowest subject that qualifies.
leaks AS MATERIALIZED (
    SELECT subject, destination, days, excess, odd_runs, is_added,
           row_number() OVER (PARTITION BY destination, subject ORDER BY is_added DESC, excess DESC, days, actor) AS place
    FROM (
        SELECT *, min(subject_order) OVER (PARTITION BY destination, actor, is_added) AS narrowest
        FROM (SELECT *, added >= $slow_bytes * window_factor AS is_added FROM windows)
        WHERE excess >= $slow_bytes * window_factor AND odd_runs >= $slow_runs
          AND odd_runs / $slow_share > least(runs_so_far - runs_before, visits_so_far - visits_before)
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
