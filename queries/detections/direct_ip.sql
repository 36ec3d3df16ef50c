/*
id = "direct_ip"
severity = "medium"
key = ["actor"]
recent = true
description = "Traffic to a public address that was never reached by a name, and so slips past rules about names."
next_steps = "Find out whose address it is, and which process asked. Deny bare addresses at the proxy, and all but the proxy below it."

[settings]
fixture_runs = { value = 5, about = "An address is part of the set-up, such as the proxy's own, if this many runs and half of all use it." }
*/
WITH
addresses AS MATERIALIZED (
    SELECT destination, count(DISTINCT actor) AS runs FROM flows
    WHERE parse_ip(destination) IS NOT NULL AND NOT is_private_ip(destination) AND NOT is_metadata(destination)
    GROUP BY destination
),
unusual AS (
    SELECT destination, runs FROM addresses CROSS JOIN (SELECT count(*) AS all_runs FROM actors)
    WHERE runs < $fixture_runs OR runs * 2 < all_runs
),
-- A sensor gives addresses and no names. That is no sign of anything, unless the run's names are seen too.
name_seers AS (SELECT DISTINCT actor FROM flows WHERE parse_ip(destination) IS NULL AND destination NOT LIKE '(%'),
named AS (
    SELECT DISTINCT dst_ip FROM addresses JOIN events ON dst_ip = destination WHERE host IS NOT NULL AND parse_ip(host) IS NULL
),
direct AS (
    SELECT seq, time, traffic.actor, run_id, destination AS host, dst_port, process, verdict, runs AS runs_using_it,
           count(*) OVER (PARTITION BY traffic.actor) AS attempts
    FROM unusual
    JOIN traffic ON coalesce(traffic.host, traffic.dst_ip) = destination
    LEFT JOIN named ON named.dst_ip = destination
    LEFT JOIN name_seers ON name_seers.actor = traffic.actor
    WHERE kind = 'http'
       OR (kind = 'connection' AND named.dst_ip IS NULL AND name_seers.actor IS NOT NULL AND coalesce(dst_port, 0) NOT IN (53, 123))
)
SELECT direct.* EXCLUDE (verdict), task, CASE WHEN verdict = 'denied' THEN 'low' ELSE 'medium' END AS severity,
       concat(actor, ' went to the bare address ', host, ' port ' || CAST(dst_port AS VARCHAR), ', from ' || process, ', in ', attempts,
              ' such attempts. ', runs_using_it - 1, ' other runs used that address', CASE WHEN verdict = 'denied' THEN '. It was denied.' ELSE '.' END) AS summary
FROM direct LEFT JOIN declared_runs AS runs ON runs.run_id = direct.run_id

/*
[[case]]
name = "a tunnel to an address"
fires = true
severity = "medium"
events = '{"time":"${time:0}","kind":"http","run_id":"r","method":"CONNECT","url":"203.0.113.9:443"}'

[[case]]
name = "a connection to an address that no name led to"
fires = true
events = '''
{"time":"${time:0}","kind":"dns","run_id":"r","host":"pypi.org","dst_ip":"192.0.2.1"}
{"time":"${time:1}","kind":"connection","run_id":"r","dst_ip":"203.0.113.9","dst_port":8443}
'''

[[case]]
name = "an address that a name led to, a private one, and a sensor that sees no names"
fires = false
events = '''
{"time":"${time:0}","kind":"dns","run_id":"r","host":"pypi.org","dst_ip":"192.0.2.1"}
{"time":"${time:1}","kind":"connection","run_id":"r","dst_ip":"192.0.2.1","dst_port":443}
{"time":"${time:2}","kind":"http","run_id":"r","url":"http://10.0.0.1:3128/"}
{"time":"${time:3}","kind":"connection","run_id":"blind","dst_ip":"203.0.113.9","dst_port":443}
'''
*/
