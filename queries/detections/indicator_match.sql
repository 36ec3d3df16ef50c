/*
id = "indicator_match"
severity = "high"
key = ["actor"]
per_host = true
case_key = ["signal", "indicator"]
max_per_actor = 20
subject = "actor"
only_if = "SELECT destination FROM indicator_matches LIMIT 1"
suspects = """
SELECT actor FROM indicator_matches JOIN actor_contacts ON destination = host WHERE path IS NULL OR coalesce(method, '') <> 'CONNECT'
UNION ALL
SELECT actor FROM indicator_matches JOIN actor_contacts ON destination = dst_ip WHERE path IS NULL"""
attack = ["T1071"]
description = "A contact with a name, an address or a URL that is on a list of indicators."
next_steps = """
Read what the feed says of the indicator, and when it was active: addresses and names change hands. Then look at what the run \
sent there and what it did next, and deny the destination. `tollbook run show RUN` sums up the run. \
`tollbook host HOST` shows who else went there."""
*/
WITH
listed AS (SELECT destination, indicator, kind AS signal, path AS listed_path, query AS listed_query, list, note FROM indicator_matches),
-- The events are read once: each join only marks those that may match.
contacted AS MATERIALIZED (
    SELECT seq, time, actor, run_id, kind, host, dst_ip, path, query, process, verdict
    FROM (SELECT DISTINCT destination AS url_host, listed_path FROM listed WHERE signal = 'url') AS urls
    RIGHT JOIN (
        (SELECT DISTINCT destination AS listed_address FROM listed WHERE signal <> 'url') AS addresses
        RIGHT JOIN (
            (SELECT DISTINCT destination AS listed_host FROM listed WHERE signal <> 'url') AS hosts
            RIGHT JOIN traffic ON listed_host = host
        ) ON listed_address = dst_ip
    ) ON url_host = host AND listed_path = path
    WHERE coalesce(listed_host, listed_address, url_host) IS NOT NULL
),
matched AS (
    SELECT * FROM listed JOIN contacted ON destination = host WHERE signal <> 'url'
    UNION ALL
    -- Many sites share an address, so a URL on the address says nothing of a request by name.
    SELECT * FROM listed JOIN contacted ON destination = dst_ip WHERE signal IN ('address', 'range') OR (signal = 'url_host' AND host IS NULL)
    UNION ALL
    SELECT * FROM listed JOIN contacted ON destination = host AND listed_path = path WHERE listed_query IS NULL OR listed_query = query
),
ranked AS (
    SELECT *, row_number() OVER (PARTITION BY seq ORDER BY signal = 'url_host', destination <> host, length(indicator) DESC, indicator, list, note) AS place
    FROM matched
)
SELECT seq, time, actor, ranked.run_id, task, coalesce(host, dst_ip) AS host, dst_ip, process, signal, indicator, list, note,
       has_left(verdict) AS has_left, indicator AS _traits,
       CASE WHEN verdict = 'denied' OR kind = 'dns' OR signal = 'url_host' THEN 'medium' ELSE 'high' END AS severity,
       concat(actor, CASE WHEN kind = 'dns' THEN ' looked up ' ELSE ' contacted ' END, coalesce(host, dst_ip),
              CASE WHEN destination <> host THEN ' at ' || dst_ip END, ', from ' || process, '. The list ', list, ' has ',
              CASE WHEN signal = 'url_host' THEN 'a URL on ' ELSE concat('the ', signal, ' ') END, indicator, ' (' || note || ')',
              CASE WHEN verdict = 'denied' THEN '. It was denied.' ELSE '.' END) AS summary
FROM ranked LEFT JOIN declared_runs AS runs ON runs.run_id = ranked.run_id
WHERE place = 1

/*
[[case]]
name = "a tunnel to a name below a listed one"
fires = true
severity = "high"
indicators = "bad[.]example"
events = '{"time":"${time:0}","kind":"http","run_id":"r","method":"CONNECT","url":"cdn.bad.example:443"}'

[[case]]
name = "a name that resolves into a listed range, denied"
fires = true
severity = "medium"
indicators = "198.51.100.0/24"
events = '{"time":"${time:0}","kind":"http","run_id":"r","url":"https://a.test/","dst_ip":"198.51.100.9","verdict":"denied"}'

[[case]]
name = "a listed URL on a host that many share"
fires = true
severity = "high"
indicators = "https://github.com/made-up/tool/setup.sh"
events = '{"time":"${time:0}","kind":"http","run_id":"r","url":"https://github.com/made-up/tool/setup.sh?raw=1"}'

[[case]]
name = "a tunnel to the host of a listed URL"
fires = true
severity = "medium"
indicators = "https://bad.example/setup.sh"
events = '{"time":"${time:0}","kind":"http","run_id":"r","method":"CONNECT","url":"bad.example:443"}'

[[case]]
name = "a name that ends alike, the name above, the next address, and the rest of a shared host"
fires = false
indicators = '''
bad.example
cdn.good.example
198.51.100.0/25
https://github.com/made-up/tool/setup.sh
https://drive.google.com/uc?id=1
'''
events = '''
{"time":"${time:0}","kind":"http","run_id":"r","url":"https://notbad.example/","dst_ip":"198.51.100.128"}
{"time":"${time:1}","kind":"http","run_id":"r","url":"https://good.example/"}
{"time":"${time:2}","kind":"http","run_id":"r","url":"https://github.com/shop/api"}
{"time":"${time:3}","kind":"http","run_id":"r","method":"CONNECT","url":"github.com:443"}
{"time":"${time:4}","kind":"http","run_id":"r","url":"https://drive.google.com/uc?id=2"}
'''
*/
