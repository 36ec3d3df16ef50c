/*
id = "direct_ip"
severity = "medium"
key = ["actor"]
per_host = true
max_per_actor = 20
recent = true
needs = ["traffic"]
description = "Traffic to a public address that was never reached by a name, and so slips past rules about names."
next_steps = "Find out whose address it is, and which process asked. Deny bare addresses at the proxy, and all but the proxy below it."

[settings]
fixture_runs = { value = 5, about = "An address and port is part of the set-up, such as the proxy's own, once this many runs' findings are called harmless." }
*/
WITH
addresses AS MATERIALIZED (
    SELECT destination, count(DISTINCT actor) AS runs FROM flows
    WHERE parse_ip(destination) IS NOT NULL AND NOT is_private_ip(destination) AND NOT is_metadata(destination)
    GROUP BY destination
),
approved AS (
    SELECT destination, parameter, max(size) AS usual_bytes FROM harmless WHERE rule = 'direct_ip'
    GROUP BY 1, 2 HAVING count(DISTINCT actor) >= $fixture_runs
),
-- Some sensors log addresses and never names. A missing name means something only where the run's other traffic has names.
actors_with_names AS (SELECT DISTINCT actor FROM flows WHERE parse_ip(destination) IS NULL AND destination NOT LIKE '(%'),
-- Anyone can point a name at an address, so it explains only what the same run or client does afterwards.
named AS (
    SELECT coalesce(run_id, split_part(actor, '@', 1)) AS asker, dst_ip, min(time) - INTERVAL '5 seconds' AS since
    FROM addresses JOIN traffic ON dst_ip = destination WHERE host IS NOT NULL AND parse_ip(host) IS NULL GROUP BY 1, 2
),
direct AS (
    SELECT seq, time, traffic.actor, run_id, destination AS host, dst_port, 'port ' || CAST(dst_port AS VARCHAR) AS parameter,
           process, verdict, runs AS runs_using_it, count(*) OVER same AS attempts, sum(bytes_out) OVER same AS _size
    FROM addresses
    JOIN traffic ON coalesce(traffic.host, traffic.dst_ip) = destination
    LEFT JOIN named ON named.dst_ip = destination AND asker = coalesce(run_id, split_part(traffic.actor, '@', 1))
    LEFT JOIN actors_with_names ON actors_with_names.actor = traffic.actor
    WHERE kind = 'http'
       OR (kind = 'connection' AND coalesce(time < since, true) AND actors_with_names.actor IS NOT NULL AND coalesce(dst_port, 0) NOT IN (53, 123))
    WINDOW same AS (PARTITION BY traffic.actor, destination)
)
SELECT direct.* EXCLUDE (verdict), task, CASE WHEN verdict = 'denied' THEN 'low' ELSE 'medium' END AS severity, direct.parameter AS _traits,
       concat(actor, ' went to the bare address ', host, ' ' || direct.parameter, ', from ' || process, ', in ', counted(attempts, 'attempt'), '. ',
              counted(runs_using_it - 1, 'other run'), ' used that address', CASE WHEN verdict = 'denied' THEN '. It was denied.' ELSE '.' END) AS summary
FROM direct
LEFT JOIN declared_runs AS runs ON runs.run_id = direct.run_id
LEFT JOIN approved ON approved.destination = host AND approved.parameter = direct.parameter
WHERE approved.destination IS NULL OR _size > 2 * coalesce(usual_bytes, 0)

/*
[[case]]
name = "a tunnel to an address"
fires = true
severity = "medium"
events = '{"time":"${time:0}","kind":"http","run_id":"r","method":"CONNECT","url":"203.0.113.9:443"}'

[[case]]
name = "a connection to an address that only another run's lookup led to"
fires = true
events = '''
{"time":"${time:0}","kind":"dns","run_id":"other","host":"mine.test","dst_ip":"203.0.113.9"}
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
