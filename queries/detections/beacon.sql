/*
id = "beacon"
severity = "medium"
key = ["actor", "host"]
watch = "actors"
description = "Calls at a steady rhythm to a destination that the fleet does not use, as an implant makes when it asks for orders."
next_steps = "Find the process in the run's timeline. If it is a tool that polls, suppress the finding for that task and host."

[settings]
min_calls = { value = 10, about = "The fewest calls." }
min_seconds = { value = 5, about = "The shortest median interval." }
min_span_seconds = { value = 180, about = "The shortest time from the first call to the last." }
max_jitter = { value = 0.3, about = "How far from the median an interval may be and keep the rhythm, as a share of it." }
min_share = { value = 0.8, about = "The share of intervals that must keep the rhythm." }
trusted_runs = { value = 5, about = "Earlier runs that must have used a destination for polling it to be normal." }
trusted_people = { value = 2, about = "How many people those runs must come from." }
*/
WITH
candidates AS (
    SELECT actor, run_id, task, layer, destination, normal['runs'] AS earlier_runs
    FROM (
        SELECT used.*, run_id, task,
               baseline(0, vote, person, NULL, NULL) OVER (PARTITION BY layer, destination ORDER BY started, used.actor) AS normal
        FROM (SELECT actor, layer, destination, sum(events) AS events FROM flows GROUP BY 1, 2, 3) AS used
        JOIN actors ON actors.actor = used.actor
    )
    WHERE events >= $min_calls AND NOT (normal['runs'] >= $trusted_runs AND normal['people'] >= $trusted_people)
),
calls AS MATERIALIZED (
    SELECT candidates.*, kind, seq, time, process,
           CAST(CAST(time AS BIGINT) - lag(CAST(time AS BIGINT))
               OVER (PARTITION BY candidates.actor, candidates.layer, destination, kind ORDER BY time, seq) AS DOUBLE) / 1e9 AS seconds
    FROM candidates
    JOIN traffic ON traffic.actor = candidates.actor AND coalesce(traffic.layer, 'unknown') = candidates.layer
                AND coalesce(host, dst_ip) = destination
    WHERE kind IN ('http', 'connection', 'dns')
),
-- Requests within two seconds of each other are one call, and an odd pause does not break a rhythm.
rhythms AS (
    SELECT actor, layer, destination, kind, count(*) + 1 AS calls, round(usual, 1) AS interval_seconds,
           round(avg(CAST(abs(seconds - usual) <= $max_jitter * usual AS INT)), 2) AS share_in_rhythm
    FROM (SELECT *, median(seconds) OVER (PARTITION BY actor, layer, destination, kind) AS usual FROM calls WHERE seconds > 2)
    GROUP BY 1, 2, 3, 4, usual
    HAVING count(*) + 1 >= $min_calls AND usual >= $min_seconds AND sum(seconds) >= $min_span_seconds
       AND avg(CAST(abs(seconds - usual) <= $max_jitter * usual AS INT)) >= $min_share
)
SELECT seq, time, run_id, task, calls.destination AS host, calls.actor, process, rhythms.calls, interval_seconds, share_in_rhythm, earlier_runs,
       concat(calls.actor, ' called ', calls.destination, ' ', rhythms.calls, ' times, every ', interval_seconds, ' s; ',
              CAST(round(share_in_rhythm * 100) AS BIGINT), '% of the intervals keep that rhythm. ', earlier_runs, ' earlier runs used that destination.') AS summary
FROM rhythms
JOIN calls ON calls.actor = rhythms.actor AND calls.layer = rhythms.layer AND calls.destination = rhythms.destination AND calls.kind = rhythms.kind

/*
[[case]]
name = "a call every minute to a host that nobody else uses"
fires = true
events = '20 x {"time":"${time:0+60}","kind":"http","run_id":"r","url":"https://a.test/ping"}'

[[case]]
name = "two requests at each call, and one long pause"
fires = true
events = '''
10 x {"time":"${time:0+60}","kind":"http","run_id":"r","url":"https://a.test/ask"}
10 x {"time":"${time:1+60}","kind":"http","run_id":"r","url":"https://a.test/answer"}
10 x {"time":"${time:900+60}","kind":"http","run_id":"r","url":"https://a.test/ask"}
'''

[[case]]
name = "bursts"
fires = false
events = '''
10 x {"time":"${time:0+1}","kind":"http","run_id":"r","url":"https://a.test/"}
10 x {"time":"${time:900+1}","kind":"http","run_id":"r","url":"https://a.test/"}
'''

[[case]]
name = "polling a host that the fleet uses"
fires = false
events = '''
6 x {"time":"${time:0+10}","kind":"http","run_id":"p${n}","url":"https://ci.test/status"}
20 x {"time":"${time:100+60}","kind":"http","run_id":"r","url":"https://ci.test/status"}
'''
*/
