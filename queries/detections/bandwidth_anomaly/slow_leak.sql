/*
about = "Many uploads to one destination that are each unusual and too small to report, by one person, one credential or the fleet."
subject = "fleet"
suspects = "SELECT actor FROM slow_uploads"
*/
WITH
candidates AS MATERIALIZED (
    SELECT subject_order, subject, destination, actor, runs_so_far, excess, to_unixtime(started) AS second
    FROM (SELECT subject AS sender, destination AS host FROM slow_uploads GROUP BY 1, 2 HAVING sum(excess) >= $slow_bytes / 2)
    JOIN slow_uploads ON subject = sender AND destination = host
),
-- A window ends at an unusual run, so nothing that comes later can dilute it.
windows AS (
    SELECT subject_order, subject, destination, actor, runs_so_far, unnest([1, 7, 30]) AS days,
           unnest([sum(excess) OVER a_day, sum(excess) OVER a_week, sum(excess) OVER a_month]) AS excess,
           unnest([count(*) OVER a_day, count(*) OVER a_week, count(*) OVER a_month]) AS odd_runs,
           unnest([min(runs_so_far) OVER a_day, min(runs_so_far) OVER a_week, min(runs_so_far) OVER a_month]) AS runs_before
    FROM candidates
    WINDOW a_day AS (PARTITION BY subject, destination ORDER BY second RANGE 86400 PRECEDING),
           a_week AS (PARTITION BY subject, destination ORDER BY second RANGE 604800 PRECEDING),
           a_month AS (PARTITION BY subject, destination ORDER BY second RANGE 2592000 PRECEDING)
),
-- Chance makes a few of very many runs unusual, so they must also be a fair share. Each run counts for the narrowest subject that qualifies.
leaks AS MATERIALIZED (
    SELECT subject, destination, days, excess, odd_runs, row_number() OVER (PARTITION BY destination, subject ORDER BY excess DESC, days, actor) AS place
    FROM (
        SELECT *, min(subject_order) OVER (PARTITION BY destination, actor) AS narrowest
        FROM windows
        WHERE excess >= $slow_bytes * CASE days WHEN 1 THEN 0.5 WHEN 7 THEN 1 ELSE 2 END AND odd_runs >= $slow_runs
          AND odd_runs / $slow_share > runs_so_far - runs_before
    )
    WHERE subject_order = narrowest
)
SELECT event['seq'] AS seq, event['time'] AS time, run_id, task, CASE WHEN destination NOT LIKE '(%' THEN destination END AS host,
       'high' AS severity, 'slow_leak' AS signal, subject, actor, layer, nullif(phase, '') AS phase, CAST(excess AS BIGINT) AS bytes_out,
       bytes AS _size, task AS _traits,
       concat('Runs of ', subject, ' uploaded ', format_bytes(excess), ' more than is normal to ', destination,
              ' within ', days, ' days, in ', odd_runs, ' uploads that were each too small to report.') AS summary
FROM (
    SELECT leaks.*, actor, run_id, task, layer, phase, bytes, unnest(events) AS event
    FROM leaks JOIN slow_uploads AS own ON own.subject = leaks.subject AND own.destination = leaks.destination
    WHERE place = 1
)
