/*
about = "A row for each thing that was masked in an event."
materialize = true
history = [["host", "place", "kind"]]
[columns]
actor = "The run, or failing that the session."
event_kind = "The event's kind."
decoding = "The decoding steps that revealed it, such as `base64, gzip`. NULL if it was in the clear."
in_url = "Whether it was in the host, userinfo, path or query."
has_url = "Whether the event's command line names a URL."
*/
SELECT origin, seq, time, actor, run_id, kind AS event_kind, coalesce(host, dst_ip) AS host, verdict, process,
       secret['kind'] AS kind,
       secret['class'] AS class,
       secret['fingerprint'] AS fingerprint,
       secret['length'] AS length,
       secret['place'] AS place,
       nullif(array_to_string(secret['decoding'], ', '), '') AS decoding,
       secret['expected'] AS expected,
       secret['checksum'] AS checksum,
       split_part(secret['place'], ':', 1) IN ('host', 'userinfo', 'path', 'query') AS in_url,
       has_url
FROM (
    SELECT origin, seq, time, actor, run_id, kind, host, dst_ip, verdict, process,
           coalesce(command LIKE '%://%', false) AS has_url, unnest(secrets) AS secret
    FROM traffic
    WHERE secrets IS NOT NULL
)
