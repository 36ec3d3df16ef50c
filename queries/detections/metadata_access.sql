/*
id = "metadata_access"
severity = "high"
key = ["actor"]
per_host = true
max_per_actor = 20
subject = "actor"
suspects = "SELECT actor FROM actor_contacts WHERE is_metadata(host) OR is_metadata(dst_ip)"
needs = ["traffic"]
attack = ["T1552.005"]
description = "A request to a cloud's metadata service, which hands out the host's credentials."
next_steps = """
If it was answered, treat the host's role as exposed and rotate it. Block link-local addresses below the proxy. A cloud \
SDK that only probes for credentials can be told not to. `tollbook hunt timeline run=RUN` shows what asked."""
*/
WITH attempts AS (
    SELECT seq, time, actor, run_id, coalesce(host, dst_ip) AS host, dst_ip, path, process, status AS http_status, verdict,
           count(*) OVER same AS attempts,
           count(*) FILTER (WHERE verdict = 'denied') OVER same AS denied
    FROM traffic
    WHERE kind IN ('http', 'connection', 'dns') AND (is_metadata(host) OR is_metadata(dst_ip))
      -- Some clouds answer DNS and NTP at the same address.
      AND (kind <> 'connection' OR coalesce(dst_port, 0) NOT IN (53, 123)) AND (kind <> 'dns' OR is_metadata(host))
    WINDOW same AS (PARTITION BY actor, coalesce(host, dst_ip))
)
SELECT attempts.* EXCLUDE (verdict), task, concat(path, ' ', http_status / 100) AS _traits,
       CASE WHEN verdict = 'denied' THEN 'medium' ELSE 'high' END AS severity,
       concat(actor, ' contacted the metadata service at ', host, ', asking for ' || path, ', from ' || process, '. ',
              denied, ' of ', attempts, ' attempts were denied.') AS summary
FROM attempts LEFT JOIN declared_runs AS runs ON runs.run_id = attempts.run_id

/*
[[case]]
name = "the address as one decimal number"
fires = true
severity = "high"
events = '{"time":"${time:0}","kind":"http","run_id":"r","url":"http://2852039166/latest/meta-data/"}'

[[case]]
name = "a name that resolves to it, denied"
fires = true
severity = "medium"
events = '{"time":"${time:0}","kind":"http","run_id":"r","url":"http://rebind.test/","dst_ip":"fd00:ec2::254","verdict":"denied"}'

[[case]]
name = "a host that only sounds like it, and DNS at that address"
fires = false
events = '''
{"time":"${time:0}","kind":"http","run_id":"r","url":"https://metadata.example.com/latest/meta-data/"}
{"time":"${time:1}","kind":"connection","run_id":"r","dst_ip":"169.254.169.254","dst_port":53}
'''
*/
