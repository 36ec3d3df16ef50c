/*
id = "collector_silent"
severity = "medium"
key = ["signal", "source", "layer", "node", "_since"]
description = "A source that stopped while the others went on, that reported losing events, or whose batches were refused."
next_steps = "Until it is back, the lack of findings from that layer proves nothing. Check the collector, and ingest what it wrote meanwhile. A refused batch that none of your collectors sent means that a stranger can write to the topic."

[settings]
min_slots = { value = 6, about = "How many five-minute slots with other activity a source must miss in a row." }
min_presence = { value = 0.8, about = "The share of earlier active slots in which it must have had events." }
max_chance = { value = 0.000001, about = "How unlikely so many missed slots must be, for a source that often skips one." }
*/
WITH
-- Misdated events count only if there are no others.
slots AS MATERIALIZED (
    SELECT source, layer, node, slot, last_time, last_seq
    FROM (SELECT bool_and(misdated) AS all_misdated FROM activity WHERE kind NOT IN ('gap', 'unparsed'))
    JOIN activity ON misdated = all_misdated
    WHERE kind NOT IN ('gap', 'unparsed')
),
-- A misdated report is filed under the day on which it was sealed.
reports AS MATERIALIZED (
    SELECT seq, first_time AS time, end_time, kind, source, layer, node, dropped, detail,
           date_trunc('day', CASE WHEN is_misdated(first_time, received) THEN received ELSE first_time END) AS day
    FROM loss_reports
),
-- A source is judged against the whole fleet, and on each node against that node, so that an idle or retired node is no alarm.
scoped AS (
    SELECT '' AS scope, source, layer, slot, max(last_time) AS last_time, latest(last_seq, last_time) AS last_seq FROM slots GROUP BY 2, 3, 4
    UNION ALL
    SELECT node, source, layer, slot, max(last_time), latest(last_seq, last_time) FROM slots WHERE node IS NOT NULL GROUP BY 1, 2, 3, 4
    UNION ALL
    SELECT DISTINCT '', NULL, NULL, date_bin(INTERVAL '5 minutes', started), NULL, NULL FROM declared_runs WHERE NOT is_misdated(started, now())
),
-- Time is counted in slots in which anything happened, so that nights and weekends do not count as silence.
numbered AS (
    SELECT *, CAST(dense_rank() OVER (PARTITION BY scope ORDER BY slot) AS BIGINT) AS slot_number FROM scoped
),
-- A row for each unbroken series of a source's slots.
streaks AS (
    SELECT scope, source, layer, min(slot) AS first_slot, max(slot) AS slot, min(slot_number) AS first_number, max(slot_number) AS last_number,
           max(present) AS present, max(last_time) AS last_time, latest(last_seq, last_time) AS last_seq
    FROM (SELECT *, CAST(row_number() OVER (PARTITION BY scope, source, layer ORDER BY slot) AS BIGINT) AS present FROM numbered)
    GROUP BY scope, source, layer, slot_number - present
),
stretches AS (
    SELECT *,
           coalesce(lead(first_number) OVER own, max(last_number) OVER (PARTITION BY scope) + 1) - last_number - 1 AS missed,
           lead(first_slot) OVER own AS resumed,
           max(slot) OVER (PARTITION BY scope) AS newest,
           last_number - min(first_number) OVER own + 1 AS possible
    FROM streaks
    WINDOW own AS (PARTITION BY scope, source, layer ORDER BY slot)
),
-- A source that often skips slots must miss so many in a row that the chance of it is under `max_chance`.
silences AS (
    SELECT *, count(*) FILTER (WHERE scope = '') OVER (PARTITION BY source, layer, slot) AS fleet_wide
    FROM stretches
    WHERE source IS NOT NULL AND missed >= $min_slots AND present >= $min_slots AND present >= $min_presence * possible
      AND power(1 - CAST(present AS DOUBLE) / CAST(possible AS DOUBLE), missed) < $max_chance
)
SELECT last_seq AS seq, last_time AS time, coalesce(resumed, newest) AS _until, 'silent' AS signal, source, layer,
       nullif(scope, '') AS node, slot AS _since, 'medium' AS severity, missed AS missed_slots, CAST(NULL AS BIGINT) AS dropped,
       concat(source, ' (' || layer || ')', ' on ' || nullif(scope, ''), ' sent nothing after ', to_char(last_time, '%Y-%m-%d %H:%M'),
              coalesce(' until ' || to_char(resumed, '%Y-%m-%d %H:%M'), ''), ', through ', missed,
              ' five-minute slots in which other sources were active. Before that it had events in ', present, ' of ', possible, ' such slots.') AS summary
FROM silences
WHERE scope = '' OR fleet_wide = 0

UNION ALL

SELECT seq, time, end_time, 'gap', source, layer, node, day, 'low', NULL, all_dropped,
       concat(source, ' on ' || node, ' reported loss ', counted(gaps, 'time'), ' on ', to_char(day, '%Y-%m-%d'),
              ', of at least ' || CAST(all_dropped AS VARCHAR) || ' events', ': ' || detail, '.')
FROM (
    SELECT *, count(*) OVER same AS gaps, sum(dropped) OVER same AS all_dropped
    FROM reports WHERE kind = 'gap'
    WINDOW same AS (PARTITION BY source, layer, node, day)
)

UNION ALL

SELECT seq, time, time AS _until, 'refused', source, layer, node, day, 'medium', NULL AS missed_slots, NULL AS dropped,
       concat(source, ' had ', counted(refusals, 'message'), ' refused on ', to_char(day, '%Y-%m-%d'), '. The first: ', substr(detail, 22), '.')
FROM (
    SELECT *, count(*) OVER (PARTITION BY source, layer, node, day) AS refusals
    FROM reports WHERE kind = 'unparsed'
)

/*
[[case]]
name = "a forged batch"
fires = true
severity = "medium"
events = '''
{"time":"${time:0}","kind":"unparsed","detail":"a batch was refused: it is no batch"}
'''

[[case]]
name = "the sensor stops while the proxy goes on"
fires = true
severity = "medium"
events = '''
24 x {"time":"${time:0+300}","kind":"http","layer":"proxy","host":"a.test"}
12 x {"time":"${time:0+300}","kind":"exec","layer":"ebpf"}
'''

[[case]]
name = "a reported loss"
fires = true
severity = "low"
events = '{"time":"${time:0}","kind":"gap","layer":"ebpf","dropped":42}'

[[case]]
name = "everything is quiet overnight"
fires = false
events = '''
12 x {"time":"${time:0+300}","kind":"http","layer":"proxy","host":"a.test"}
12 x {"time":"${time:0+300}","kind":"exec","layer":"ebpf"}
12 x {"time":"${time:86400+300}","kind":"http","layer":"proxy","host":"a.test"}
12 x {"time":"${time:86400+300}","kind":"exec","layer":"ebpf"}
'''
*/
