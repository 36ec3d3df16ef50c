/*
id = "bandwidth_anomaly"
severity = "high"
key = ["signal", "subject", "host"]
watch = "actors"
description = "A run that uploads far more than its peers, a slow leak over days, or a broken budget."
next_steps = """
`tollbook hunt timeline run=RUN` shows what sent it. If the upload is part of the job, close the finding: that run then \
counts as normal for its peers."""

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
               array_position(['proxy', 'unknown', 'harness', 'ebpf', 'network', 'vmm'], layer) AS layer_order
        FROM (SELECT DISTINCT actor, layer FROM flows WHERE bytes_out IS NOT NULL) AS seen
        JOIN actors ON actors.actor = seen.actor
    )
),
-- Outside a proxy, a download's acknowledgements are counted as bytes sent. They come to under a twentieth of it.
uploads AS (
    SELECT measured.*, coalesce(phase, '') AS phase, destination,
           greatest(0, bytes_out - CASE WHEN flows.layer IN ('vmm', 'network') THEN coalesce(bytes_in, 0) / 20 ELSE 0 END) AS bytes
    FROM measured JOIN flows ON flows.actor = measured.actor AND flows.layer = measured.layer
    WHERE bytes_out IS NOT NULL
),
by_destination AS MATERIALIZED (
    SELECT * FROM (
        SELECT *, own['runs'] >= 5 AND own['people'] >= 3 AS is_usual
        FROM (
            SELECT actor, layer, phase, destination, bytes, task_runs,
                   baseline(bytes, vote, person, $factor, 100000)
                       OVER (PARTITION BY peer_group, layer, phase, destination ORDER BY started, actor) AS own,
                   count(*) FILTER (WHERE bytes >= $min_bytes / 2) OVER same AS alike_runs,
                   min(task_runs) OVER same >= $peers AND started < min(started) OVER same + INTERVAL '7 days' AS is_newcomer
            FROM uploads
            WINDOW same AS (PARTITION BY peer_group, layer, phase, destination)
        )
    )
    WHERE bytes >= 50000 OR NOT is_usual
),
-- What a run sends to destinations that its task seldom uses is compared, in all, with what its peers send to such.
-- In a task's first runs every destination is new, so those do not vote.
elsewhere AS MATERIALIZED (
    SELECT measured.actor, measured.layer, layer_order, coalesce(bytes, 0) AS bytes,
           baseline(coalesce(bytes, 0), CASE WHEN task_runs < 5 THEN false ELSE vote END, person, $factor, 100000)
               OVER (PARTITION BY peer_group, measured.layer ORDER BY started, measured.actor) AS own
    FROM (SELECT actor, layer, sum(bytes) AS bytes FROM by_destination WHERE NOT is_usual GROUP BY 1, 2) AS unusual
    RIGHT JOIN measured ON measured.actor = unusual.actor AND measured.layer = unusual.layer
),
-- A task with no history falls back on what the whole fleet sends there.
fleet AS MATERIALIZED (
    SELECT actor, layer, phase, destination, normal['runs'] AS fleet_runs, normal['p99'] AS fleet_p99
    FROM (
        SELECT actor, layer, phase, destination, bytes, task_runs,
               baseline(bytes, vote, person, $factor, 100000) OVER (PARTITION BY layer, destination ORDER BY started, actor, phase) AS normal
        FROM uploads
        WHERE destination IN (SELECT destination FROM by_destination WHERE task_runs < 10 AND bytes >= $min_bytes / 40)
    )
    WHERE task_runs < 10
),
compared AS MATERIALIZED (
    SELECT * EXCLUDE (normal), normal['runs'] AS peers, normal['median'] AS peers_median, normal['p99'] AS peers_p99,
           normal['z'] AS z, normal['shifted'] AS shifted, total / greatest(normal['p99'], 1000) AS times_p99
    FROM (
        SELECT flow.* EXCLUDE (own), run_id, task, coalesce(task, '') AS peer_group, started,
               layer_order, layer_order = best AS is_best_layer, coalesce(fleet_runs, 0) AS fleet_runs, fleet_p99,
               CASE WHEN is_usual THEN flow.bytes ELSE elsewhere.bytes END AS total,
               CASE WHEN is_usual THEN flow.own ELSE elsewhere.own END AS normal,
               CASE WHEN isolation = 'container' THEN $min_bytes / 2 ELSE $min_bytes END AS least
        FROM by_destination AS flow
        JOIN elsewhere ON flow.actor = elsewhere.actor AND flow.layer = elsewhere.layer
        JOIN actors ON actors.actor = flow.actor
        JOIN (SELECT actor, min(layer_order) AS best FROM measured GROUP BY 1) AS layers ON layers.actor = flow.actor
        LEFT JOIN fleet ON fleet.actor = flow.actor AND fleet.layer = flow.layer AND fleet.phase = flow.phase
                       AND fleet.destination = flow.destination
        WHERE flow.bytes >= 50000
    )
),
graded AS (
    SELECT *,
           CASE WHEN peers >= $peers THEN
                    CASE WHEN times_p99 > $factor OR (times_p99 > $steady_factor AND z > $z) THEN 'high' END
                -- A few peers say little of the tail, so more is asked.
                WHEN peers >= 5 THEN
                    CASE WHEN times_p99 > 20 * $factor THEN 'high' WHEN times_p99 > 4 * $factor THEN 'medium' END
                WHEN alike_runs >= 3 OR (fleet_runs >= $peers AND total <= $factor * fleet_p99) THEN NULL
                WHEN total >= $extreme_bytes THEN 'high'
                ELSE 'low' END AS severity
    FROM compared
    WHERE total >= least AND bytes * 20 >= total
),
-- Each layer sees the same upload. The one that knows most about it speaks.
spikes AS (
    SELECT * FROM (SELECT *, min(layer_order) OVER (PARTITION BY actor) AS best FROM graded WHERE severity IS NOT NULL)
    WHERE layer_order = best
),

-- A slow leak is many uploads that are each unusual and too small to report. In its first week, a destination
-- that an established task takes up has no normal but what those same uploads would make, so all of them count.
seeping AS (
    SELECT actor, run_id, task, layer, phase, destination, date_trunc('day', started) AS day,
           CASE WHEN total >= least THEN 0
                WHEN is_newcomer THEN bytes
                WHEN peers >= 5 AND NOT shifted AND times_p99 > $slow_factor THEN greatest(0, bytes - peers_median)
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
        SELECT subject_order, subject, seeping.*, sum(excess) OVER (PARTITION BY subject, destination) AS all_excess
        FROM seeping JOIN subjects ON subjects.actor = seeping.actor
        WHERE excess > 0
    )
    WHERE all_excess >= $slow_bytes / 2
),
visits AS (
    SELECT subject, destination, date_trunc('day', started) AS day, count(*) AS runs
    FROM (SELECT DISTINCT layer, destination FROM suspects) AS wanted
    JOIN flows USING (layer, destination)
    JOIN subjects ON subjects.actor = flows.actor
    GROUP BY 1, 2, 3
),
windows AS (
    SELECT later.subject, later.subject_order, later.destination, later.day, days,
           sum(earlier.excess) AS excess, sum(earlier.odd) AS odd_runs, sum(earlier.runs) AS runs
    FROM (SELECT DISTINCT subject, subject_order, destination, day FROM suspects) AS later
    JOIN (
        SELECT visits.*, excess, odd
        FROM (SELECT subject, destination, day, sum(excess) AS excess, count(*) AS odd FROM suspects GROUP BY 1, 2, 3) AS odd_days
        RIGHT JOIN visits ON visits.subject = odd_days.subject AND visits.destination = odd_days.destination AND visits.day = odd_days.day
    ) AS earlier ON earlier.subject = later.subject AND earlier.destination = later.destination AND earlier.day <= later.day
    CROSS JOIN (VALUES (1), (7), (30)) AS spans (days)
    WHERE to_unixtime(earlier.day) > to_unixtime(later.day) - days * 86400
    GROUP BY 1, 2, 3, 4, 5
),
-- Chance makes a few of very many runs unusual, so they must also be a fair share. The narrowest subject speaks.
slow AS (
    SELECT * FROM (
        SELECT *, min(subject_order) OVER (PARTITION BY destination) AS narrowest,
               row_number() OVER (PARTITION BY destination, subject ORDER BY excess DESC, days, day) AS place
        FROM windows
        WHERE excess >= $slow_bytes * CASE days WHEN 1 THEN 0.5 WHEN 7 THEN 1 ELSE 2 END
          AND odd_runs >= $slow_runs AND odd_runs * 10 >= runs
    )
    WHERE subject_order = narrowest AND place = 1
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
cases AS MATERIALIZED (
    SELECT CASE WHEN shifted THEN 'shift' WHEN peers < 5 THEN 'cold_start' ELSE 'spike' END AS signal,
           CASE WHEN shifted THEN peer_group ELSE actor END AS subject,
           CASE WHEN shifted THEN 'medium' ELSE severity END AS severity,
           actor, CASE WHEN NOT shifted THEN run_id END AS run_id, task, layer, phase, destination, bytes,
           peers, peers_median, peers_p99, round(z, 1) AS z,
           concat(CASE WHEN shifted THEN concat('Many runs of ', coalesce(task, 'the fleet'), ' began to upload more together. ') END,
                  actor, ' uploaded ', format_bytes(bytes), ' to ', destination, ' (', layer, ' layer). ',
                  CASE WHEN peers < 5 AND fleet_runs >= $peers
                       THEN concat('Its task is too new to have a baseline; across the fleet the p99 there is ', format_bytes(fleet_p99), '.')
                       WHEN peers < 5 THEN 'There are too few earlier runs to say what is normal.'
                       ELSE concat(peers, ' earlier runs of ', coalesce(task, 'the fleet'), ' sent ', format_bytes(peers_median), ' at the median and ',
                                   format_bytes(peers_p99), ' at the p99',
                                   CASE WHEN is_usual THEN ' there.' ELSE ' to all the hosts that they seldom use.' END) END) AS summary
    FROM spikes
    UNION ALL
    SELECT 'slow_leak', slow.subject, 'high', actor, run_id, task, layer, phase, slow.destination, CAST(slow.excess AS BIGINT),
           NULL AS peers, NULL AS peers_median, NULL AS peers_p99, NULL AS z,
           concat('Runs of ', slow.subject, ' uploaded ', format_bytes(slow.excess), ' more than is normal to ', slow.destination,
                  ' within ', days, ' days, in ', odd_runs, ' uploads that were each too small to report.')
    FROM slow JOIN suspects ON suspects.subject = slow.subject AND suspects.destination = slow.destination
    UNION ALL
    SELECT 'budget', actor AS subject, 'high', actor, run_id, task, layer, NULL AS phase, NULL AS destination, bytes,
           NULL AS peers, NULL AS peers_median, NULL AS peers_p99, NULL AS z,
           concat(actor, ' uploaded ', format_bytes(bytes), ' (', layer, ' layer), and the budget of ', task, ' is ', format_bytes(budget), '.')
    FROM over_budget
),
evidence AS (
    SELECT cases.*, seq, time, bytes_out,
           avg(bytes_out) OVER (PARTITION BY signal, cases.actor, destination) AS mean_bytes_out
    FROM cases
    JOIN traffic ON traffic.actor = cases.actor AND coalesce(traffic.layer, 'unknown') = cases.layer
    WHERE bytes_out > 0 AND (verdict IS DISTINCT FROM 'denied')
      AND (destination IS NULL OR (coalesce(traffic.phase, '') = cases.phase
           AND destination = coalesce(host, dst_ip, CASE WHEN protocol = 'vsock' THEN '(vsock)' ELSE '(network)' END)))
)
SELECT seq, time, run_id, task, CASE WHEN destination NOT LIKE '(%' THEN destination END AS host, severity, summary,
       signal, subject, actor, layer, nullif(phase, '') AS phase, bytes AS bytes_out, peers,
       CAST(peers_median AS BIGINT) AS peers_median, CAST(peers_p99 AS BIGINT) AS peers_p99, z,
       signal IN ('shift', 'slow_leak') AS _fleet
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
name = "a task that always uploads a lot"
fires = false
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
name = "many peers that move together are one notice"
fires = true
severity = "medium"
events = '''
70 x {"time":"${time:0+600}","kind":"run_start","run_id":"p${n}","task":"t","person":"dev-${n%5}"}
40 x {"time":"${time:1+600}","kind":"http","layer":"proxy","run_id":"p${n}","host":"a.test","bytes_out":2${n%7}000}
30 x {"time":"${time:24000+600}","kind":"run_start","run_id":"q${n}","task":"t","person":"dev-${n%5}"}
30 x {"time":"${time:24001+600}","kind":"http","layer":"proxy","run_id":"q${n}","host":"a.test","bytes_out":9${n%7}00000}
'''
*/
