/*
id = "bandwidth_anomaly"
severity = "high"
key = ["signal", "subject", "host"]
max_per_actor = 20
watch = "actors"
needs = ["upload_sizes"]
description = "A run that uploads far more than its peers, a slow leak over days, or a broken budget."
next_steps = """
`tollbook hunt timeline run=RUN` shows what sent it. If the upload is part of the job, close the case as harmless: its runs then \
count as normal for that destination."""

[settings]
min_bytes = { value = 5000000, about = "The smallest upload that is a finding by itself. Halved for a container." }
factor = { value = 6.0, about = "How many times the peers' p99 an upload must be." }
steady_factor = { value = 3.0, about = "The same, where peers vary so little that the robust z is over `z`." }
z = { value = 6.0, about = "The robust z of the logarithm that lets `steady_factor` apply." }
peers = { value = 30, about = "Earlier runs of a task that make a full baseline." }
extreme_bytes = { value = 1000000000, about = "An upload that is high even from a task with no history." }
slow_bytes = { value = 50000000, about = "Excess over 7 days that is a slow leak. Half of it in a day, or twice in 30, is too." }
slow_factor = { value = 1.0, about = "How many times the peers' p99 an upload must be to count towards a slow leak." }
slow_runs = { value = 8, about = "The fewest runs that a slow leak is spread over." }
*/
WITH
-- Each layer that knows a run's upload sizes, and how many runs of its task came before. Rows are kept narrow until the
-- baselines are done, since those must be sorted.
measured AS MATERIALIZED (
    SELECT *, dense_rank() OVER (PARTITION BY peer_group, layer ORDER BY started, actor) - 1 AS task_runs
    FROM (
        SELECT seen.actor, layer, coalesce(task, '') AS peer_group, started, vote, person,
               layer_rank(layer) AS layer_order
        FROM (SELECT DISTINCT actor, layer FROM flows WHERE bytes_out IS NOT NULL) AS seen
        JOIN actors ON actors.actor = seen.actor
    )
),
-- Outside a proxy, a download's acknowledgements are counted as bytes sent. They come to under a twentieth of it.
sizes AS (
    SELECT measured.*, coalesce(phase, '') AS phase, destination,
           greatest(0, bytes_out - CASE WHEN flows.layer IN ('vmm', 'network') THEN coalesce(bytes_in, 0) / 20 ELSE 0 END) AS bytes
    FROM measured JOIN flows ON flows.actor = measured.actor AND flows.layer = measured.layer
    WHERE bytes_out IS NOT NULL
),
-- What an analyst called harmless: one run's uploads to a destination, or for a slow leak its task's, up to the size that they saw.
harmless_uploads AS MATERIALIZED (
    SELECT sizes.actor, sizes.destination FROM harmless JOIN sizes ON sizes.actor = harmless.actor
    WHERE rule = 'bandwidth_anomaly' AND coalesce(harmless.destination = sizes.destination, true)
    UNION
    SELECT sizes.actor, sizes.destination FROM harmless JOIN sizes ON sizes.destination = harmless.destination AND peer_group = coalesce(task, '')
    WHERE rule = 'bandwidth_anomaly' AND signal = 'slow_leak' AND bytes <= size
),
uploads AS (
    SELECT sizes.* EXCLUDE (vote), harmless_uploads.actor IS NOT NULL AS is_harmless,
           coalesce(vote, CASE WHEN harmless_uploads.actor IS NOT NULL THEN true WHEN bytes >= $extreme_bytes THEN false END) AS vote
    FROM harmless_uploads RIGHT JOIN sizes ON harmless_uploads.actor = sizes.actor AND harmless_uploads.destination = sizes.destination
),
-- Once a task has a baseline, which takes ten runs, a large upload to a new destination is reported. So it cannot make that destination usual.
by_destination AS MATERIALIZED (
    SELECT actor, layer, phase, destination, bytes, is_usual, is_harmless, is_newcomer,
           baseline(bytes, CASE WHEN is_usual THEN vote ELSE vote_while_new END, person, $factor, 100000, $steady_factor, $z) OVER earlier AS own
    FROM (
        SELECT *, ordinary_use['runs'] >= 5 AND ordinary_use['people'] >= 3 AS is_usual
        FROM (
            SELECT *, baseline(0, vote_while_new, person, NULL, NULL) OVER same AS ordinary_use,
                   min(task_runs) OVER same >= $peers AND started < min(started) OVER same + INTERVAL '7 days' AS is_newcomer
            FROM (SELECT *, coalesce(vote, CASE WHEN task_runs >= 10 AND bytes >= $min_bytes / 2 THEN false END) AS vote_while_new FROM uploads)
            WINDOW same AS (PARTITION BY peer_group, layer, phase, destination ORDER BY started, actor ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)
        )
    )
    WINDOW earlier AS (PARTITION BY peer_group, layer, phase, destination ORDER BY started, actor)
),
-- What a run sends to destinations that its task seldom uses is compared, in all, with what its peers send to such.
-- In a task's first runs every destination is new, so those do not vote.
unusual_totals AS MATERIALIZED (
    SELECT measured.actor, measured.layer, layer_order, coalesce(bytes, 0) AS bytes,
           baseline(coalesce(bytes, 0), CASE WHEN task_runs < 5 THEN false WHEN vote IS NOT NULL THEN vote WHEN whole_runs.actor IS NOT NULL THEN true
                                            WHEN bytes >= $extreme_bytes THEN false END, person, $factor, 100000, $steady_factor, $z)
               OVER (PARTITION BY peer_group, measured.layer ORDER BY started, measured.actor) AS own
    FROM (SELECT actor, layer, sum(bytes) AS bytes FROM by_destination WHERE NOT is_usual GROUP BY 1, 2) AS unusual
    RIGHT JOIN measured ON measured.actor = unusual.actor AND measured.layer = unusual.layer
    LEFT JOIN (SELECT DISTINCT actor FROM harmless WHERE rule = 'bandwidth_anomaly' AND destination IS NULL) AS whole_runs ON whole_runs.actor = measured.actor
),
compared AS MATERIALIZED (
    SELECT * EXCLUDE (normal), normal['runs'] AS peers, normal['median'] AS peers_median, normal['p99'] AS peers_p99,
           normal['z'] AS z, normal['shifted'] AS shifted, normal['outlier'] AS is_outlier, ln(bytes + 1) AS log_bytes,
           total / greatest(normal['p99'], 1000) AS times_p99
    FROM (
        SELECT flow.* EXCLUDE (own), run_id, task, started, layer_order, layer_order = best AS is_best_layer,
               CASE WHEN is_usual THEN flow.bytes ELSE unusual_totals.bytes END AS total,
               CASE WHEN is_usual THEN flow.own ELSE unusual_totals.own END AS normal,
               CASE WHEN isolation = 'container' THEN $min_bytes / 2 ELSE $min_bytes END AS least
        FROM (SELECT * FROM by_destination WHERE bytes >= 50000 OR NOT is_usual) AS flow
        JOIN unusual_totals ON flow.actor = unusual_totals.actor AND flow.layer = unusual_totals.layer
        JOIN actors ON actors.actor = flow.actor
        JOIN (SELECT actor, min(layer_order) AS best FROM measured GROUP BY 1) AS layers ON layers.actor = flow.actor
        WHERE flow.bytes >= 50000 OR unusual_totals.bytes >= $min_bytes / 2
    )
),
-- A task with no history falls back on what the whole fleet sends there. Tasks differ in size, so an upload that its own task's
-- baseline has judged votes by that verdict. Otherwise the result would depend on which task came first.
fleet AS MATERIALIZED (
    SELECT uploads.actor, uploads.layer, uploads.phase, uploads.destination,
           baseline(uploads.bytes, CASE WHEN is_outlier THEN false WHEN judged.actor IS NOT NULL THEN coalesce(vote, true) ELSE vote END, person, $factor, 100000)
               OVER (PARTITION BY uploads.layer, uploads.destination ORDER BY started, uploads.actor, uploads.phase) AS normal
    FROM (
        SELECT actor, destination, bool_or(is_outlier AND NOT is_harmless) AS is_outlier FROM compared
        WHERE (is_outlier AND NOT is_harmless) OR (is_usual AND peers >= 5) GROUP BY 1, 2
    ) AS judged
    RIGHT JOIN uploads ON judged.actor = uploads.actor AND judged.destination = uploads.destination
    WHERE uploads.destination IN (SELECT destination FROM compared WHERE peers < 5 AND total >= least)
),
graded AS (
    SELECT large.*, coalesce(normal['runs'], 0) AS fleet_runs, normal['p99'] AS fleet_p99,
           CASE WHEN peers >= $peers THEN
                    CASE WHEN times_p99 > $factor OR (times_p99 > $steady_factor AND z > $z) THEN 'high' END
                -- A few peers say little about the tail, so the thresholds are higher.
                WHEN peers >= 5 THEN
                    CASE WHEN times_p99 > 20 * $factor THEN 'high' WHEN times_p99 > 4 * $factor THEN 'medium' END
                WHEN normal['runs'] >= $peers AND total <= $factor * normal['p99'] THEN NULL
                WHEN total >= $extreme_bytes THEN 'high'
                ELSE 'low' END AS severity
    FROM (
        -- An upload is summed with those up to twenty times its size (e to the 3), so a flood neither hides it nor accuses a small one.
        SELECT *, sum(bytes) OVER (PARTITION BY actor, layer, is_usual ORDER BY log_bytes RANGE BETWEEN UNBOUNDED PRECEDING AND 3 FOLLOWING) AS together
        FROM compared WHERE total >= least
    ) AS large
    LEFT JOIN fleet USING (actor, layer, phase, destination)
    WHERE together >= least
),
-- That one layer has no baseline yet is no news, where a better layer judged the same bytes.
reported AS MATERIALIZED (
    SELECT graded.*, array_position(['low', 'medium', 'high'], severity) AS weight
    FROM graded
    LEFT JOIN (SELECT actor AS sender, sum(bytes) AS judged_bytes FROM compared WHERE is_best_layer GROUP BY 1) ON sender = actor
    WHERE severity IS NOT NULL AND (severity <> 'low' OR is_best_layer OR total > 1.2 * coalesce(judged_bytes, 0))
),
-- Each layer sees the same upload. The most detailed layer reports it, and another only if it shows more bytes or a higher severity.
spikes AS (
    SELECT reported.*
    FROM reported
    JOIN (
        SELECT actor AS sender, layer AS seen_by,
               coalesce(sum(bytes) > 1.2 * max(sum(bytes)) OVER better + $min_bytes OR max(weight) > max(max(weight)) OVER better, true) AS shows_more
        FROM reported GROUP BY actor, layer, layer_order
        WINDOW better AS (PARTITION BY actor ORDER BY layer_order ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
    ) ON sender = actor AND seen_by = layer
    WHERE shows_more
),

-- A slow leak is many uploads that are each unusual and too small to report. When an established task starts
-- to use a destination, the only baseline would be those same uploads, so for the first week all of them count.
slow_leak_candidates AS (
    SELECT actor, run_id, task, layer, phase, destination, bytes,
           CASE WHEN is_harmless OR total >= least THEN 0
                WHEN is_newcomer THEN bytes
                WHEN peers >= 5 AND times_p99 > $slow_factor THEN greatest(0, bytes - peers_median)
                ELSE 0 END AS excess
    FROM compared
    WHERE is_best_layer
),
subjects AS (
    SELECT 1 AS subject_order, concat('person ', person) AS subject, actor, started FROM actors WHERE person IS NOT NULL
    UNION ALL
    SELECT 2, concat('credential ', credential), actor, started FROM (SELECT actor, started, unnest(credentials) AS credential FROM actors)
    UNION ALL
    SELECT 3, 'the fleet', actor, started FROM actors
),
suspects AS MATERIALIZED (
    SELECT * FROM (
        SELECT subject_order, subject, started, slow_leak_candidates.*, sum(excess) OVER (PARTITION BY subject, destination) AS all_excess
        FROM slow_leak_candidates JOIN subjects ON subjects.actor = slow_leak_candidates.actor
        WHERE excess > 0
    )
    WHERE all_excess >= $slow_bytes / 2
),
-- A window ends at an unusual run, so nothing that comes later can dilute it.
windows AS MATERIALIZED (
    SELECT * FROM (
        SELECT subject_order, subject, destination, actor, unnest([1, 7, 30]) AS days,
               unnest([sum(excess) OVER a_day, sum(excess) OVER a_week, sum(excess) OVER a_month]) AS excess,
               unnest([count(*) OVER a_day, count(*) OVER a_week, count(*) OVER a_month]) AS odd_runs,
               unnest([first_value(actor) OVER a_day, first_value(actor) OVER a_week, first_value(actor) OVER a_month]) AS first_actor
        FROM (SELECT *, to_unixtime(started) AS second FROM suspects)
        WINDOW a_day AS (PARTITION BY subject, destination ORDER BY second RANGE 86400 PRECEDING),
               a_week AS (PARTITION BY subject, destination ORDER BY second RANGE 604800 PRECEDING),
               a_month AS (PARTITION BY subject, destination ORDER BY second RANGE 2592000 PRECEDING)
    )
    WHERE excess >= $slow_bytes * CASE days WHEN 1 THEN 0.5 WHEN 7 THEN 1 ELSE 2 END AND odd_runs >= $slow_runs
),
-- How many of the subject's runs had been to the destination, up to each one.
visits AS MATERIALIZED (
    SELECT subject, destination, actor, CAST(rank() OVER (PARTITION BY subject, destination ORDER BY started) AS BIGINT) AS runs_so_far
    FROM (
        SELECT DISTINCT subjects.subject, wanted.destination, subjects.actor, started
        FROM (SELECT DISTINCT subject, destination FROM windows) AS wanted
        JOIN subjects ON subjects.subject = wanted.subject
        JOIN flows ON flows.actor = subjects.actor AND flows.destination = wanted.destination
    )
),
-- Chance makes a few of very many runs unusual, so they must also be a fair share. Each run counts for the narrowest subject that qualifies.
slow AS (
    SELECT * FROM (
        SELECT *, row_number() OVER (PARTITION BY destination, subject ORDER BY excess DESC, days, actor) AS place
        FROM (
            SELECT windows.*, min(subject_order) OVER (PARTITION BY windows.destination, windows.actor) AS narrowest
            FROM windows
            JOIN visits AS opening ON opening.subject = windows.subject AND opening.destination = windows.destination AND opening.actor = first_actor
            JOIN visits AS closing ON closing.subject = windows.subject AND closing.destination = windows.destination AND closing.actor = windows.actor
            WHERE odd_runs * 10 > closing.runs_so_far - opening.runs_so_far
        )
        WHERE subject_order = narrowest
    )
    WHERE place = 1
),

over_budget AS (
    SELECT * FROM (
        SELECT uploads.actor, uploads.actor AS run_id, task, layer, sum(uploads.bytes) AS bytes, budgets.bytes AS budget,
               row_number() OVER (PARTITION BY uploads.actor ORDER BY min(layer_order)) AS place
        FROM budgets JOIN uploads ON peer_group = task
        GROUP BY uploads.actor, task, layer, budgets.bytes
        HAVING sum(uploads.bytes) > budgets.bytes
    )
    WHERE place = 1
),

-- Materialized, so that a cluster is sent these few rows and not all the steps above, which are too deep for it.
anomalies AS MATERIALIZED (
    SELECT CASE WHEN peers < 5 THEN 'cold_start' ELSE 'spike' END AS signal, actor AS subject, severity,
           actor, run_id, task, layer, phase, destination, bytes, bytes AS size,
           peers, peers_median, peers_p99, round(z, 1) AS z,
           concat(actor, ' uploaded ', format_bytes(bytes), ' to ', destination, ' (', layer, ' layer). ',
                  CASE WHEN peers < 5 AND fleet_runs >= $peers
                       THEN concat('Its task is too new to have a baseline; across the fleet the p99 there is ', format_bytes(fleet_p99), '.')
                       WHEN peers < 5 THEN 'There are too few earlier runs to say what is normal.'
                       ELSE concat(peers, ' earlier runs of ', coalesce(task, 'the fleet'), ' sent ', format_bytes(peers_median), ' at the median and ',
                                   format_bytes(peers_p99), ' at the p99',
                                   CASE WHEN is_usual THEN ' there.' ELSE ' to all the hosts that they seldom use.' END) END,
                  CASE WHEN shifted THEN ' Many people''s runs began to upload more together.' END) AS summary
    FROM spikes
    UNION ALL
    SELECT 'slow_leak', slow.subject, 'high', suspects.actor, run_id, task, layer, phase, slow.destination, CAST(slow.excess AS BIGINT), bytes AS size,
           NULL AS peers, NULL AS peers_median, NULL AS peers_p99, NULL AS z,
           concat('Runs of ', slow.subject, ' uploaded ', format_bytes(slow.excess), ' more than is normal to ', slow.destination,
                  ' within ', days, ' days, in ', odd_runs, ' uploads that were each too small to report.')
    FROM slow JOIN suspects ON suspects.subject = slow.subject AND suspects.destination = slow.destination
    UNION ALL
    SELECT 'budget', actor AS subject, 'high', actor, run_id, task, layer, NULL AS phase, NULL AS destination, bytes, bytes AS size,
           NULL AS peers, NULL AS peers_median, NULL AS peers_p99, NULL AS z,
           concat(actor, ' uploaded ', format_bytes(bytes), ' (', layer, ' layer), and the budget of ', task, ' is ', format_bytes(budget), '.')
    FROM over_budget
),
evidence AS (
    SELECT anomalies.*, seq, time, bytes_out,
           avg(bytes_out) OVER (PARTITION BY signal, anomalies.actor, destination) AS mean_bytes_out
    FROM anomalies
    JOIN (
        SELECT actor AS sender, coalesce(layer, 'unknown') AS seen_by, coalesce(phase, '') AS sent_in, seq, time, bytes_out,
               -- A budget is about every destination.
               unnest([coalesce(host, dst_ip, CASE WHEN protocol = 'vsock' THEN '(vsock)' ELSE '(network)' END), '']) AS sent_to
        FROM (SELECT DISTINCT actor AS accused FROM anomalies) JOIN traffic ON actor = accused
        WHERE bytes_out > 0 AND has_left(verdict)
    ) ON sender = actor AND seen_by = layer AND sent_to = coalesce(destination, '')
    WHERE destination IS NULL OR sent_in = phase
)
SELECT seq, time, run_id, task, CASE WHEN destination NOT LIKE '(%' THEN destination END AS host, severity, summary,
       signal, subject, actor, layer, nullif(phase, '') AS phase, bytes AS bytes_out, peers,
       CAST(peers_median AS BIGINT) AS peers_median, CAST(peers_p99 AS BIGINT) AS peers_p99, z,
       size AS _size, task AS _traits, signal = 'slow_leak' AS _fleet
FROM evidence
WHERE evidence.bytes_out * 2 >= mean_bytes_out

/*
[[case]]
name = "a run uploads far more than its peers"
fires = true
severity = "high"
events = '''
41 x {"time":"${time:0+600}","kind":"run_start","run_id":"p${n}","task":"t","person":"dev-${n%5}"}
40 x {"time":"${time:1+600}","kind":"http","layer":"proxy","run_id":"p${n}","host":"a.test","bytes_out":2${n%7}000}
{"time":"${time:24001}","kind":"http","layer":"proxy","run_id":"p40","host":"a.test","bytes_out":9000000}
'''

[[case]]
name = "a task that uploads a lot to one host uploads to a new one"
fires = true
severity = "high"
events = '''
41 x {"time":"${time:0+600}","kind":"run_start","run_id":"p${n}","task":"t","person":"dev-${n%5}"}
41 x {"time":"${time:1+600}","kind":"http","layer":"proxy","run_id":"p${n}","host":"a.test","bytes_out":2${n%7}0000000}
{"time":"${time:24002}","kind":"http","layer":"proxy","run_id":"p40","host":"b.test","bytes_out":9000000}
'''

[[case]]
name = "a task that always uploads a lot is low, and only until it has a baseline"
fires = true
severity = "low"
events = '''
41 x {"time":"${time:0+600}","kind":"run_start","run_id":"p${n}","task":"t","person":"dev-${n%5}"}
41 x {"time":"${time:1+600}","kind":"http","layer":"proxy","run_id":"p${n}","host":"a.test","bytes_out":2${n%7}0000000}
'''

[[case]]
name = "a download and its acknowledgements, a denied upload, and unknown sizes"
fires = false
events = '''
40 x {"time":"${time:1+600}","kind":"counter","layer":"vmm","run_id":"p${n}","bytes_out":20000,"bytes_in":90000}
{"time":"${time:24001}","kind":"counter","layer":"vmm","run_id":"p40","bytes_out":40000000,"bytes_in":2000000000}
{"time":"${time:24002}","kind":"http","layer":"proxy","run_id":"p40","host":"a.test","verdict":"denied","bytes_out":90000000}
40 x {"time":"${time:2+600}","kind":"http","layer":"proxy","run_id":"p${n}","host":"b.test"}
'''

[[case]]
name = "a task with no history is low"
fires = true
severity = "low"
events = '{"time":"${time:0}","kind":"http","layer":"proxy","run_id":"r","host":"a.test","bytes_out":9000000}'

[[case]]
name = "a broken budget needs no history"
fires = true
severity = "high"
budgets = { t = 1000000 }
events = '''
{"time":"${time:0}","kind":"run_start","run_id":"r","task":"t"}
3 x {"time":"${time:1+1}","kind":"http","layer":"proxy","run_id":"r","host":"h${n}.test","bytes_out":400000}
'''

[[case]]
name = "100 MB over a week, a megabyte at a time"
fires = true
severity = "high"
events = '''
140 x {"time":"${time:0+6000}","kind":"run_start","run_id":"p${n}","task":"t","person":"dev-${n%5}"}
140 x {"time":"${time:1+6000}","kind":"http","layer":"proxy","run_id":"p${n}","host":"a.test","bytes_out":2${n%7}000}
100 x {"time":"${time:243000+6000}","kind":"run_start","run_id":"s${n}","task":"t","person":"dev-9"}
100 x {"time":"${time:243001+6000}","kind":"http","layer":"proxy","run_id":"s${n}","host":"a.test","bytes_out":1000000}
'''

[[case]]
name = "many people's runs each send a little to a host that is new"
fires = true
severity = "high"
events = '''
140 x {"time":"${time:0+3600}","kind":"run_start","run_id":"p${n}","task":"t","person":"dev-${n%5}"}
140 x {"time":"${time:1+3600}","kind":"http","layer":"proxy","run_id":"p${n}","host":"a.test","bytes_out":2${n%7}000}
100 x {"time":"${time:144060+3600}","kind":"run_start","run_id":"s${n}","task":"t","person":"dev-${n%5}"}
100 x {"time":"${time:144061+3600}","kind":"http","layer":"proxy","run_id":"s${n}","host":"b.test","bytes_out":1000000}
'''

[[case]]
name = "many peers that move together are no less severe"
fires = true
severity = "high"
events = '''
70 x {"time":"${time:0+600}","kind":"run_start","run_id":"p${n}","task":"t","person":"dev-${n%5}"}
40 x {"time":"${time:1+600}","kind":"http","layer":"proxy","run_id":"p${n}","host":"a.test","bytes_out":2${n%7}000}
30 x {"time":"${time:24000+600}","kind":"run_start","run_id":"q${n}","task":"t","person":"dev-${n%5}"}
30 x {"time":"${time:24001+600}","kind":"http","layer":"proxy","run_id":"q${n}","host":"a.test","bytes_out":9${n%7}00000}
'''
*/
