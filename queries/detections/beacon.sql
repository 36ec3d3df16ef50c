/*
id = "beacon"
severity = "medium"
key = ["actor", "host"]
max_per_actor = 20
watch = "actors"
history.rhythms = [["layer", "destination"]]
needs = ["traffic"]
description = "Calls at a steady rhythm to a destination that no ordinary run uses, as an implant makes when it asks for orders."
next_steps = "Find the process in the run's timeline. If it is a tool that polls, close the case as harmless."

[settings]
min_calls = { value = 10, about = "The fewest calls." }
min_seconds = { value = 5, about = "The shortest median interval." }
min_span_seconds = { value = 180, about = "The shortest time from the first call to the last." }
max_jitter = { value = 0.3, about = "How far from the median an interval may be and keep the rhythm, as a share of it." }
min_share = { value = 0.8, about = "The share of intervals that must keep the rhythm." }
trusted_runs = { value = 5, about = "Earlier runs that must have used a destination, with no finding or a harmless one, for polling it to be normal." }
trusted_people = { value = 2, about = "How many people those runs must come from." }
*/
WITH
-- Runs are in order of their first contact, so an old run cannot make normal what a newer one did before it.
used AS MATERIALIZED (
    SELECT contacts.*, run_id, task, person, vote
    FROM (SELECT actor, layer, destination, sum(events) AS events, min(first_time) AS first_contact FROM flows GROUP BY 1, 2, 3) AS contacts
    JOIN actors ON actors.actor = contacts.actor
),
calls AS (
    SELECT actor, coalesce(layer, 'unknown') AS layer, coalesce(host, dst_ip) AS destination, kind, seq, time, process, bytes_out
    FROM traffic WHERE kind IN ('http', 'connection', 'dns')
),
-- If none of a destination's first runs keeps a rhythm, they make it normal, and no later run need be looked at.
first_runs AS MATERIALIZED (
    SELECT actor, layer, destination
    FROM (SELECT *, baseline(0, vote, person, NULL, NULL) OVER (PARTITION BY layer, destination ORDER BY first_contact, actor) AS normal FROM used)
    WHERE events >= $min_calls AND NOT (normal['runs'] >= $trusted_runs AND normal['people'] >= $trusted_people)
),
polled AS MATERIALIZED (
    SELECT DISTINCT layer, destination
    FROM (
        SELECT layer, destination, rhythm(array_agg(time), $max_jitter, $min_share, $min_seconds, $min_calls) AS found
        FROM first_runs JOIN calls USING (actor, layer, destination) GROUP BY actor, layer, destination, kind
    )
    WHERE found['calls'] > 0 AND found['seconds'] >= $min_span_seconds
),
rhythms AS MATERIALIZED (
    SELECT actor, layer, destination, kind, found['calls'] AS calls, round(found['interval_seconds'], 1) AS interval_seconds,
           round(found['share'], 2) AS share_in_rhythm, largest
    FROM (
        SELECT actor, layer, destination, kind, rhythm(array_agg(time), $max_jitter, $min_share, $min_seconds, $min_calls) AS found, max(bytes_out) AS largest
        FROM polled JOIN calls USING (layer, destination) GROUP BY 1, 2, 3, 4
    )
    WHERE found['calls'] > 0 AND found['seconds'] >= $min_span_seconds
),
-- From the first run that keeps a rhythm on, only those that an analyst has called harmless make the destination normal.
pollers AS MATERIALIZED (
    SELECT rhythms.actor, layer, rhythms.destination, bool_or(harmless.actor IS NOT NULL AND coalesce(harmless.destination = rhythms.destination, true)) AS is_harmless
    FROM rhythms LEFT JOIN harmless ON harmless.actor = rhythms.actor AND rule = 'beacon'
    GROUP BY 1, 2, 3
),
beacons AS MATERIALIZED (
    SELECT actor, run_id, task, layer, destination, normal['runs'] AS earlier_runs
    FROM (
        SELECT *, baseline(0, CASE WHEN (is_harmless IS NOT TRUE) AND first_contact >= first_beacon THEN false ELSE vote END, person, NULL, NULL)
                      OVER (PARTITION BY layer, destination ORDER BY first_contact, actor) AS normal
        FROM (
            SELECT used.*, is_harmless,
                   min(CASE WHEN NOT is_harmless THEN first_contact END) OVER (PARTITION BY used.layer, used.destination) AS first_beacon
            FROM (SELECT DISTINCT layer, destination FROM pollers) AS wanted
            JOIN used ON used.layer = wanted.layer AND used.destination = wanted.destination
            LEFT JOIN pollers ON pollers.actor = used.actor AND pollers.layer = used.layer AND pollers.destination = used.destination
        )
    )
    WHERE is_harmless IS NOT NULL AND NOT (normal['runs'] >= $trusted_runs AND normal['people'] >= $trusted_people)
)
SELECT seq, time, run_id, task, calls.destination AS host, calls.actor, process, rhythms.calls, interval_seconds, share_in_rhythm, earlier_runs,
       largest AS _size, process AS _traits,
       concat(calls.actor, ' called ', calls.destination, ' ', rhythms.calls, ' times, every ', interval_seconds, ' s; ',
              CAST(round(share_in_rhythm * 100) AS BIGINT), '% of the intervals keep that rhythm. ', earlier_runs,
              ' earlier runs used that destination with no finding.') AS summary
FROM beacons
JOIN rhythms ON rhythms.actor = beacons.actor AND rhythms.layer = beacons.layer AND rhythms.destination = beacons.destination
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
name = "irregular calls first"
fires = true
events = '''
3 x {"time":"${time:0+3}","kind":"http","run_id":"r","url":"https://a.test/"}
3 x {"time":"${time:400+170}","kind":"http","run_id":"r","url":"https://a.test/"}
12 x {"time":"${time:1000+30}","kind":"http","run_id":"r","url":"https://a.test/"}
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
