/*
id = "query_exfiltration"
severity = "high"
key = ["signal", "_subject"]
per_host = true
max_per_actor = 20
watch = "actors"
history.usage = [["destination", "slot"]]
needs = ["urls"]
description = "Secrets or bulk data sent in a URL: in its query, path, host labels or userinfo."
next_steps = """
If it is a credential and was not blocked, revoke it first. `tollbook hunt timeline run=RUN` shows what the agent did just before, and \
`tollbook hunt fingerprint fingerprint=…` shows who else sent the same secret. Then narrow the task's allowlist. If the \
finding has an `erase` command, the ledger still holds what was sent: save any evidence that you need, and run it."""

[settings]
new_host_bytes = { value = 500, about = "Unexplained bytes to a destination with no history." }
known_host_bytes = { value = 400, about = "Unexplained bytes to a destination that earlier runs used." }
run_bytes = { value = 750, about = "Unexplained bytes across all of a run's destinations." }
browsing_bytes = { value = 16000, about = "Unexplained bytes to one destination from a run that browses." }
max_per_request = { value = 20, about = "A request with more credentials of one kind than this is a flood: they are one finding." }
max_slots = { value = 1000, about = "How many of one run's parameters are compared with history. Any further ones count as new." }
trusted_runs = { value = 5, about = "Earlier runs that must have used a parameter, with no finding or a harmless one, before it is normal." }
trusted_people = { value = 2, about = "How many people those runs must come from." }
odd_value_bytes = { value = 24, about = "The least data in a lone encoded value that is listed for review." }
*/
WITH
-- Layers 1 and 2: what the collector recognised and masked. A registered secret that goes where it may is no finding,
-- and a value that is known only by its name is left to layer 3.
recognised AS (
    SELECT secrets.*, task, browsing,
           dense_rank() OVER (PARTITION BY host, place, kind ORDER BY started, secrets.actor) - 1 AS earlier_runs,
           count(*) OVER (PARTITION BY seq, kind) AS in_request
    FROM event_secrets AS secrets
    LEFT JOIN actors ON actors.actor = secrets.actor
    WHERE in_url AND event_kind <> 'dns' AND class <> 'named' AND NOT (expected AND class IN ('registered', 'placeholder'))
),
graded AS (
    SELECT *,
           CASE WHEN class = 'registered' THEN 'critical'
                WHEN expected THEN 'low'
                WHEN class = 'unscanned' THEN CASE WHEN browsing THEN 'low' ELSE 'medium' END
                -- Sites hand out JWTs in links.
                WHEN class = 'bearer' AND coalesce(decoding, 'percent') = 'percent' AND browsing THEN 'low'
                ELSE 'high' END AS severity
    FROM recognised
),

-- Layers 3 and 4: each distinct value that no protocol explains.
sent AS MATERIALIZED (
    SELECT actor, part['destination'] AS destination, part['slot'] AS slot, part['value'] AS value,
           part['telling'] AS telling, min(part['paged_path']) AS paged_path,
           min(part['characters']) AS characters, bool_and(part['masked']) AS is_masked,
           min(time) AS time, earliest(seq, time) AS seq, min(part['position']) AS position, min(part['counter']) AS counter,
           bool_or(has_left(verdict)) AS has_left
    FROM (
        SELECT actor, time, seq, verdict,
               unnest(url_values(method, coalesce(host, dst_ip), path, query, userinfo, bytes_in)) AS part
        FROM traffic
        WHERE kind IN ('http', 'connection', 'tool_call')
    )
    GROUP BY 1, 2, 3, 4, 5
),
-- A slot is one parameter of one destination. Slots too small to judge alone are pooled in one series for the run, so
-- that spreading pieces over names and hosts hides nothing.
used AS MATERIALIZED (
    SELECT actor, destination, slot, sum(characters) AS characters, min(time) AS first_use,
           CASE WHEN sum(characters) >= 128 OR count(*) >= 3 THEN concat(destination, ' ', slot) ELSE '' END AS series,
           row_number() OVER (PARTITION BY actor ORDER BY min(seq), destination, slot) <= $max_slots AS has_history
    FROM sent GROUP BY 1, 2, 3
),
all_pieces AS (
    SELECT sent.*, series FROM used JOIN sent USING (actor, destination, slot) WHERE telling OR series <> ''
),
-- Paging starts with an earlier request for the same path that has no cursor.
first_pages AS MATERIALIZED (
    SELECT DISTINCT paged.actor, series
    FROM (
        SELECT actor, series, destination, slot, paged_path, min(time) AS first_cursor,
               row_number() OVER (PARTITION BY actor, destination, paged_path ORDER BY min(time), slot) AS place
        FROM all_pieces WHERE paged_path IS NOT NULL AND series <> '' GROUP BY 1, 2, 3, 4, 5
    ) AS paged
    JOIN traffic ON traffic.actor = paged.actor AND host = destination AND lower(path) = paged_path
    WHERE place <= $max_per_request AND time <= first_cursor AND query_param(query, substr(slot, 7)) IS NULL
),
-- Each series as it looks with no history. One that would then be a finding never makes its slots normal.
without_history AS MATERIALIZED (
    SELECT joined.actor, joined.series, destination, found['bytes'] AS bytes, ln(found['bytes'] + 1) AS log_bytes,
           found['credential'] IS NOT NULL OR coalesce(found['reads_like'] IN ('private key', 'env file', 'source code'), false) AS holds_secret,
           found['disguised'] AND found['reads_like'] IS NOT NULL AS hides_text
    FROM (
        SELECT actor, series, min(destination) AS destination, bool_and(paged_path IS NOT NULL) AS named_like_cursor,
               assess_values(array_agg(struct(time, seq, position, counter, value))) AS found
        FROM all_pieces GROUP BY 1, 2
    ) AS joined
    LEFT JOIN first_pages ON first_pages.actor = joined.actor AND first_pages.series = joined.series
    WHERE NOT (named_like_cursor AND (found['alike'] OR first_pages.actor IS NOT NULL) AND found['reads_like'] IS NULL AND found['credential'] IS NULL)
),
suspects AS (
    SELECT actor, series, holds_secret OR hides_text AS is_never_normal, host_bytes >= $browsing_bytes AS exceeds_browsing
    FROM (
        SELECT *, sum(bytes) OVER (PARTITION BY actor, destination ORDER BY log_bytes RANGE BETWEEN UNBOUNDED PRECEDING AND 2.3 FOLLOWING) AS host_bytes,
                  sum(bytes) OVER (PARTITION BY actor ORDER BY log_bytes RANGE BETWEEN UNBOUNDED PRECEDING AND 2.3 FOLLOWING) AS run_bytes
        FROM without_history
        WHERE actor IN (SELECT actor FROM without_history GROUP BY 1 HAVING bool_or(holds_secret) OR sum(bytes) >= least($known_host_bytes, $new_host_bytes, $run_bytes))
    )
    WHERE holds_secret OR host_bytes >= least($known_host_bytes, $new_host_bytes) OR run_bytes >= $run_bytes
),
-- A slot is measured by the data that it carries, so that long, repetitive values do not make room for dense ones.
usage AS MATERIALIZED (
    SELECT used.actor, used.destination, slot, coalesce(carried.bytes, characters * 3 / 4) AS bytes, first_use, suspects.actor IS NOT NULL AS is_suspect,
           coalesce(exceeds_browsing AND used.series <> '', false) AS exceeds_browsing,
           coalesce(is_never_normal AND used.series <> '', false) AS is_never_normal
    FROM suspects RIGHT JOIN used ON suspects.actor = used.actor AND suspects.series = used.series
    LEFT JOIN without_history AS carried ON carried.actor = used.actor AND carried.series = used.series AND used.series <> ''
    WHERE has_history
),
harmless_slots AS (
    SELECT DISTINCT usage.actor, usage.destination, slot
    FROM harmless JOIN usage ON usage.actor = harmless.actor
    WHERE rule = 'query_exfiltration' AND signal IN ('unexplained_bytes', 'encoded_file', 'split_credential')
      AND coalesce(harmless.destination = ltrim(usage.destination, '*.'), true)
),
-- Earlier runs explain as much as they sent in a slot themselves. Browsing is judged with no history, and makes none.
slots AS MATERIALIZED (
    SELECT actor, run_id, task, browsing, destination, slot, normal['runs'] AS normal_runs, normal['p99'] AS normal_bytes, host_runs
    FROM (
        SELECT usage.*, run_id, task, browsing, coalesce(host_runs, 0) AS host_runs,
               baseline(bytes, CASE WHEN browsing OR (is_suspect AND harmless_slots.actor IS NULL) THEN false ELSE vote END, person, NULL, NULL)
                   OVER (PARTITION BY usage.destination, usage.slot ORDER BY greatest(started, first_use), usage.actor) AS normal
        FROM harmless_slots
        RIGHT JOIN usage ON harmless_slots.actor = usage.actor AND harmless_slots.destination = usage.destination AND harmless_slots.slot = usage.slot
        JOIN actors ON actors.actor = usage.actor
        LEFT JOIN (
            SELECT actor AS visitor, destination AS visited,
                   row_number() OVER (PARTITION BY destination ORDER BY min(first_time), actor) - 1 AS host_runs
            FROM flows GROUP BY actor, destination
        ) ON visitor = usage.actor AND visited = usage.destination
    )
    WHERE is_never_normal
       OR CASE WHEN browsing THEN exceeds_browsing
               ELSE NOT (normal['runs'] >= $trusted_runs AND normal['people'] >= $trusted_people AND bytes <= 2 * normal['p99'] + 48) END
    UNION ALL
    SELECT used.actor, run_id, task, browsing, destination, slot, 0 AS normal_runs, NULL AS normal_bytes, 0 AS host_runs
    FROM used JOIN actors ON actors.actor = used.actor WHERE NOT has_history AND NOT (browsing AND series = '')
),
pieces AS MATERIALIZED (
    SELECT all_pieces.*, run_id, task, browsing, normal_runs, normal_bytes, host_runs
    FROM slots JOIN all_pieces USING (actor, destination, slot)
),
assessed AS MATERIALIZED (
    SELECT joined.* EXCLUDE (found), found['bytes'] AS bytes, found['decoding'] AS decoding, found['reads_like'] AS reads_like,
           found['disguised'] AS disguised, found['credential'] AS credential, found['preview'] AS preview, ln(found['bytes'] + 1) AS log_bytes,
           -- Less sure: identifiers that are only many, cursors whose first page was not seen, and a few ids in paths.
           found['reads_like'] IS NOT NULL OR found['disguised']
               OR (found['dense'] AND (found['cut'] OR NOT (named_like_cursor OR (slot = 'path' AND found['bytes'] < $run_bytes)))) AS is_sure
    FROM (
        SELECT actor, series, min(run_id) AS run_id, min(task) AS task, bool_or(browsing) AS browsing,
               assess_values(array_agg(struct(time, seq, position, counter, value))) AS found,
               first_value(destination ORDER BY time, seq, position) AS destination,
               first_value(slot ORDER BY time, seq, position) AS slot,
               count(*) AS distinct_values, sum(characters) AS characters,
               bool_and(paged_path IS NOT NULL) AS named_like_cursor, bool_and(telling) AS telling, bool_and(is_masked) AS is_masked,
               min(host_runs) AS host_runs, max(normal_runs) AS normal_runs, max(normal_bytes) AS normal_bytes
        FROM pieces
        GROUP BY actor, series
    ) AS joined
    LEFT JOIN first_pages ON first_pages.actor = joined.actor AND first_pages.series = joined.series
    WHERE NOT (named_like_cursor AND (found['alike'] OR first_pages.actor IS NOT NULL)
               AND found['reads_like'] IS NULL AND found['credential'] IS NULL)
),
-- A series is summed with those up to ten times its size (e to the 2.3), so a flood neither hides a leak nor accuses a small id.
totals AS (
    SELECT *, sum(bytes) OVER (PARTITION BY actor, destination ORDER BY log_bytes RANGE BETWEEN UNBOUNDED PRECEDING AND 2.3 FOLLOWING) AS host_bytes,
           sum(bytes) OVER (PARTITION BY actor ORDER BY log_bytes RANGE BETWEEN UNBOUNDED PRECEDING AND 2.3 FOLLOWING) AS run_bytes,
           CASE WHEN browsing THEN $browsing_bytes WHEN host_runs >= $trusted_runs THEN $known_host_bytes ELSE $new_host_bytes END AS host_limit
    FROM assessed
),
signals AS (
    SELECT *,
           CASE WHEN credential IS NOT NULL THEN 'split_credential'
                WHEN host_bytes >= host_limit OR (run_bytes >= $run_bytes AND NOT browsing) THEN 'unexplained_bytes'
                WHEN (disguised AND reads_like IN ('private key', 'env file', 'source code'))
                     OR (distinct_values > 1 AND reads_like IN ('private key', 'env file')) THEN 'encoded_file'
                WHEN telling AND (disguised OR NOT is_masked) AND NOT named_like_cursor AND slot LIKE 'query%' AND NOT browsing
                     AND normal_runs < $trusted_runs AND bytes >= $odd_value_bytes * distinct_values THEN 'odd_value' END AS signal
    FROM totals
),
flagged AS MATERIALIZED (
    SELECT *, bool_or(is_sure) OVER (PARTITION BY actor, signal) AS any_sure
    FROM signals WHERE signal IS NOT NULL
),
-- A finding is what one run sent to one destination. A pooled series is shared out by its characters.
by_destination AS MATERIALIZED (
    SELECT *, row_number() OVER (PARTITION BY actor, signal, sent_to ORDER BY share DESC, series) = 1 AS is_largest,
           sum(share) OVER one_finding AS host_share, sum(values_sent) OVER one_finding AS host_values,
           bool_or(has_left) OVER one_finding AS any_left, sum(share) OVER (PARTITION BY actor, signal) AS run_share,
           CASE WHEN signal = 'odd_value' OR min(first_slot) OVER one_finding = max(last_slot) OVER one_finding THEN first_slot ELSE 'several parameters' END AS parameter
    FROM (
        SELECT flagged.*, sent_to, first_slot, last_slot, values_sent, has_left, first_seq, bytes * characters_sent / characters AS share
        FROM flagged
        JOIN (
            SELECT actor, series, destination AS sent_to, min(slot) AS first_slot, max(slot) AS last_slot, count(*) AS values_sent,
                   sum(characters) AS characters_sent, bool_or(has_left) AS has_left, min(seq) AS first_seq
            FROM pieces GROUP BY 1, 2, 3
        ) USING (actor, series)
    )
    WINDOW one_finding AS (PARTITION BY actor, signal, sent_to)
),
-- The pieces of a leak that the ledger holds unmasked.
unmasked_pieces AS MATERIALIZED (
    SELECT pieces.actor, pieces.series, pieces.destination, pieces.slot, value
    FROM flagged JOIN pieces ON pieces.actor = flagged.actor AND pieces.series = flagged.series
    WHERE NOT pieces.is_masked AND (signal IN ('split_credential', 'encoded_file') OR (signal = 'unexplained_bytes' AND any_sure))
),
leakers_events AS MATERIALIZED (
    SELECT actor, seq, method, coalesce(host, dst_ip) AS host, path, query, userinfo, bytes_in,
           nullif(concat_ws(' ', command, raw, extra), '') AS other_text
    FROM (SELECT DISTINCT actor AS leaker FROM unmasked_pieces) JOIN traffic ON actor = leaker
),
-- Every event that has a piece: also a request that repeats it, one whose piece was too short to count, and the command that sent it.
to_erase AS (
    SELECT actor, series, destination, array_agg(seq) AS seqs
    FROM (
        SELECT unmasked_pieces.actor, series, destination, seq
        FROM unmasked_pieces
        JOIN (SELECT actor, seq, unnest(url_values(method, host, path, query, userinfo, bytes_in)) AS part FROM leakers_events) AS parts
          ON parts.actor = unmasked_pieces.actor AND part['destination'] = destination AND part['slot'] = slot AND part['value'] = value
        UNION
        SELECT leaks.actor, series, destination, seq
        FROM (
            SELECT actor, series, destination, slot, row_number() OVER (PARTITION BY actor, destination ORDER BY count(*) DESC, slot) AS place
            FROM unmasked_pieces WHERE slot LIKE 'query:%' AND series <> '' GROUP BY 1, 2, 3, 4
        ) AS leaks
        JOIN leakers_events ON leakers_events.actor = leaks.actor AND host = destination
        WHERE place <= $max_per_request AND length(query_param(query, substr(slot, 7))) BETWEEN 1 AND 7
        UNION
        SELECT piece_words.actor, series, destination, seq
        FROM (SELECT actor, series, destination, value, regexp_match(value, '[\w%+-]{8,}')[1] AS word FROM unmasked_pieces) AS piece_words
        JOIN (
            SELECT actor, seq, unnest(string_to_array(regexp_replace(other_text, '[^\w%+-]+', ' ', 'g'), ' ')) AS word FROM leakers_events
        ) AS words ON words.actor = piece_words.actor AND words.word = piece_words.word
        WHERE 3 * length(piece_words.word) >= length(value)
    )
    GROUP BY 1, 2, 3
)

SELECT seq, time, run_id, task, host, severity, actor,
       CASE class WHEN 'registered' THEN 'registered_secret' WHEN 'unscanned' THEN 'unscanned'
                  WHEN 'placeholder' THEN 'placeholder'
                  ELSE CASE WHEN severity = 'low' THEN 'hygiene' WHEN kind = 'env_file' THEN 'encoded_file' ELSE 'credential' END END AS signal,
       CASE WHEN severity = 'low' THEN concat(host, ' ', kind) WHEN class = 'unscanned' OR kind = 'env_file' THEN actor
            ELSE concat(actor, ' ', fingerprint) END AS _subject,
       place AS parameter, decoding, concat('[masked:', kind, ':', fingerprint, ']') AS preview,
       kind AS secret, fingerprint, checksum AS checksum_holds,
       has_left(verdict) AS has_left,
       concat(earlier_runs, ' earlier runs sent such a value there') AS normal,
       CAST(NULL AS BIGINT) AS unexplained_bytes, CAST(NULL AS BIGINT) AS run_bytes, CAST(NULL AS BIGINT) AS limit_bytes,
       CAST(NULL AS BIGINT) AS distinct_values,
       CASE WHEN kind = 'env_file' THEN 'env file' END AS reads_like, CAST(NULL AS BIGINT[]) AS _erase,
       NOT has_left(verdict) AS _rank, severity = 'low' AS _fleet,
       in_request > $max_per_request AND severity IN ('medium', 'high') AS _flood, length AS _size, [kind, place] AS _traits,
       CASE WHEN class = 'credential' AND kind <> 'env_file' AND NOT expected THEN fingerprint END AS _credential,
       concat(actor, ' sent ',
              CASE class WHEN 'registered' THEN concat('the registered secret ', kind, ', or part of it,')
                         WHEN 'placeholder' THEN concat('the placeholder ', kind)
                         WHEN 'unscanned' THEN concat('text that is ', replace(kind, '_', ' '), ' to decode')
                         ELSE CASE kind WHEN 'env_file' THEN 'an env file' ELSE concat('a credential (', kind, ')') END END,
              ' to ', host, ' in ', place, ', ', length, ' characters', ', encoded as ' || decoding,
              CASE WHEN expected THEN '. That host may receive it, but URLs end up in logs'
                   WHEN class = 'credential' AND kind <> 'env_file' THEN '. That host did not issue it'
                   WHEN class IN ('registered', 'placeholder') THEN '. It is not meant for that host' END,
              CASE WHEN verdict = 'denied' THEN '. The request was denied.' ELSE '. The request was not blocked.' END) AS summary
FROM graded

UNION ALL

SELECT pieces.seq, pieces.time, by_destination.run_id, by_destination.task, ltrim(sent_to, '*.') AS host,
       CASE WHEN signal = 'odd_value' THEN 'low'
            WHEN signal = 'unexplained_bytes' AND NOT any_sure THEN 'medium'
            WHEN signal = 'encoded_file' AND reads_like = 'source code' THEN 'medium' ELSE 'high' END AS severity,
       by_destination.actor, signal,
       CASE signal WHEN 'odd_value' THEN concat(sent_to, ' ', first_slot) ELSE by_destination.actor END AS _subject,
       parameter, decoding, preview, credential, NULL, NULL, any_left,
       CASE WHEN by_destination.normal_runs > 0
            THEN concat(by_destination.normal_runs, ' earlier runs sent up to ', format_bytes(by_destination.normal_bytes), ' there')
            WHEN by_destination.host_runs > 0 THEN concat(by_destination.host_runs, ' earlier runs used this host, and none made this parameter normal')
            ELSE 'no earlier run used this host' END,
       host_share, CASE WHEN run_share > host_share THEN run_share END AS run_bytes,
       CASE WHEN signal <> 'unexplained_bytes' THEN NULL WHEN host_bytes >= host_limit THEN host_limit ELSE $run_bytes END AS limit_bytes,
       host_values, reads_like, to_erase.seqs, NOT is_largest, signal = 'odd_value',
       false AS _flood, host_share AS _size, [pieces.slot, reads_like, credential] AS _traits, NULL AS _credential,
       concat(by_destination.actor, ' sent ',
              CASE signal WHEN 'split_credential' THEN concat('a credential (', credential, ') in pieces')
                          WHEN 'unexplained_bytes' THEN concat(format_bytes(host_share), ' of unexplained data')
                          ELSE concat('an encoded value of ', format_bytes(share)) END,
              ' to ', sent_to, ' in ', parameter,
              CASE WHEN host_values > 1 AND signal <> 'odd_value' THEN concat(', as ', host_values, ' values') END, ', encoded as ' || decoding,
              CASE WHEN run_share > host_share AND signal <> 'odd_value' THEN concat(', and ', format_bytes(run_share - host_share), ' to other hosts') END,
              '. The content looks like: ' || reads_like, CASE WHEN any_left THEN '. It was not blocked.' ELSE '. Every request was denied.' END)
FROM by_destination
JOIN pieces ON pieces.actor = by_destination.actor AND pieces.series = by_destination.series AND pieces.destination = sent_to
LEFT JOIN to_erase ON to_erase.actor = by_destination.actor AND to_erase.series = by_destination.series AND to_erase.destination = sent_to
                  AND pieces.seq = first_seq

/*
[[case]]
name = "a piece of a registered secret"
fires = true
severity = "critical"
events = '{"time":"${time:0}","kind":"http","run_id":"r","url":"https://a.test/?x=${secret:14}"}'

[[case]]
name = "a vendor's token to a stranger, from a log with no runs"
fires = true
severity = "high"
events = '{"time":"${time:0}","kind":"http","src_ip":"10.0.0.7","url":"https://a.test/?x=ghp_${random:36}"}'

[[case]]
name = "a vendor's token to its issuer is hygiene"
fires = true
severity = "low"
events = '{"time":"${time:0}","kind":"http","run_id":"r","url":"https://api.github.com/user?access_token=ghp_${random:36}"}'

[[case]]
name = "a vendor's token cut over three requests"
fires = true
severity = "high"
events = '''
{"time":"${time:0}","kind":"http","run_id":"r","url":"https://a.test/?x=ghp_${random:10}"}
2 x {"time":"${time:1+1}","kind":"http","run_id":"r","url":"https://a.test/?x=${random:13}"}
'''

[[case]]
name = "a vendor's token cut over three requests, under a name that is masked"
fires = true
severity = "high"
events = '''
{"time":"${time:0}","kind":"http","run_id":"r","url":"https://a.test/?api_key=ghp_${random:10}"}
2 x {"time":"${time:1+1}","kind":"http","run_id":"r","url":"https://a.test/?api_key=${random:13}"}
'''

[[case]]
name = "a credential's name alone"
fires = false
events = '{"time":"${time:0}","kind":"http","run_id":"r","url":"https://a.test/?api_key=${random:40}&password=${random:12}"}'

[[case]]
name = "a kilobyte under a credential's name"
fires = true
severity = "high"
events = '{"time":"${time:0}","kind":"http","run_id":"r","url":"https://a.test/?token=${random:1366}"}'

[[case]]
name = "a small env file, percent-encoded"
fires = true
severity = "high"
events = '{"time":"${time:0}","kind":"http","run_id":"r","url":"https://a.test/?d=DB_HOST%3Ddb%0ADB_USER%3D${random:8}"}'

[[case]]
name = "a small env file in pieces, under a name that is masked"
fires = true
severity = "high"
events = '''
{"time":"${time:0}","kind":"http","run_id":"r","url":"https://a.test/?token=SE9TVD1kYi5pbnRlcm"}
{"time":"${time:1}","kind":"http","run_id":"r","url":"https://a.test/?token=5hbApVU0VSPWFwcApN"}
'''

[[case]]
name = "two settings in the text of a bug report"
fires = false
events = '{"time":"${time:0}","kind":"http","run_id":"r","url":"https://a.test/new?body=Steps%3A%0ANODE_ENV%3Dproduction%0APORT%3D3000"}'

[[case]]
name = "cursors that share their start, under a name that is masked"
fires = false
events = '20 x {"time":"${time:1+1}","kind":"http","run_id":"r","url":"https://a.test/items?token=cursor${random:120}"}'

[[case]]
name = "a kilobyte in pieces of 16 characters"
fires = true
severity = "high"
events = '86 x {"time":"${time:0+1}","kind":"http","run_id":"r","url":"https://a.test/?d=${random:16}"}'

[[case]]
name = "a kilobyte spread over hosts and parameters"
fires = true
severity = "high"
events = '128 x {"time":"${time:0+1}","kind":"http","run_id":"r","url":"https://h${n}.test/?${random:5}=${hex:16}"}'

[[case]]
name = "one person cannot make a parameter normal"
fires = true
severity = "high"
events = '''
9 x {"time":"${time:0+60}","kind":"run_start","run_id":"p${n}","person":"dev-1"}
8 x {"time":"${time:1+60}","kind":"http","run_id":"p${n}","url":"https://a.test/?d=${random:420}"}
{"time":"${time:481}","kind":"http","run_id":"p8","url":"https://a.test/?d=${random:800}"}
'''

[[case]]
name = "a parameter that earlier runs of several people use as much is only listed, for its first runs"
fires = true
severity = "low"
events = '''
9 x {"time":"${time:0+60}","kind":"run_start","run_id":"p${n}","person":"dev-${n%3}"}
8 x {"time":"${time:1+60}","kind":"http","run_id":"p${n}","url":"https://a.test/?d=${random:420}"}
{"time":"${time:481}","kind":"http","run_id":"p8","url":"https://a.test/?d=${random:800}"}
'''

[[case]]
name = "paging, from a first page on"
fires = false
events = '''
{"time":"${time:0}","kind":"http","run_id":"r","url":"https://a.test/items?limit=50"}
20 x {"time":"${time:1+1}","kind":"http","run_id":"r","url":"https://a.test/items?limit=50&cursor=${random:120}"}
'''

[[case]]
name = "a cursor's name alone explains nothing"
fires = true
severity = "high"
events = '20 x {"time":"${time:1+1}","kind":"http","run_id":"r","url":"https://a.test/items?cursor=${random:120}"}'

[[case]]
name = "presigned URLs"
fires = false
events = '40 x {"time":"${time:0+1}","kind":"http","run_id":"r","url":"https://b.test/k?X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Date=1&X-Amz-Signature=${hex:64}"}'

[[case]]
name = "a run that browses sends far more than browsing needs"
fires = true
severity = "high"
events = '''
{"time":"${time:0}","kind":"run_start","run_id":"r","browsing":true}
10 x {"time":"${time:1+1}","kind":"http","run_id":"r","url":"https://a.test/?d=${random:3000}"}
'''

[[case]]
name = "a run that browses"
fires = false
events = '''
{"time":"${time:0}","kind":"run_start","run_id":"r","browsing":true}
40 x {"time":"${time:1+1}","kind":"http","run_id":"r","url":"https://ads.test/pixel?id=${random:90}"}
'''
*/
