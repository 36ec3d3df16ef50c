/*
id = "dns_exfiltration"
severity = "high"
key = ["actor", "host"]
watch = "actors"
history.carried = [["domain"]]
description = "Secrets or bulk data in the names that a run looks up."
next_steps = """
A lookup reaches the domain's own server even when it finds nothing. Let sandboxes resolve only the names on their \
allowlist, or leave resolving to the proxy."""

[settings]
min_bytes = { value = 150, about = "Data in the labels of one domain that is a finding." }
trusted_runs = { value = 5, about = "Earlier runs that must have used a domain so before it counts as normal." }
trusted_people = { value = 2, about = "How many people those runs must come from." }
*/
WITH
labels AS MATERIALIZED (
    SELECT actor, ltrim(part['destination'], '*.') AS domain, part['value'] AS value,
           min(time) AS time, earliest(seq, time) AS seq, min(part['position']) AS position, min(part['counter']) AS counter,
           bool_or(verdict IS DISTINCT FROM 'denied') AS has_left
    FROM (SELECT actor, time, seq, verdict, unnest(url_values(NULL, host, NULL, NULL, NULL, NULL)) AS part FROM traffic WHERE kind = 'dns')
    GROUP BY 1, 2, 3
),
assessed AS MATERIALIZED (
    SELECT actor, domain, count(*) AS labels, bool_or(has_left) AS has_left,
           assess_values(array_agg(struct(time, seq, position, counter, value))) AS found
    FROM labels GROUP BY 1, 2
),
carried AS MATERIALIZED (SELECT actor, domain, found['bytes'] AS bytes FROM assessed),
domains AS (
    SELECT assessed.*, run_id, task, normal
    FROM (
        SELECT carried.actor, domain, run_id, task,
               baseline(bytes, vote, person, NULL, NULL) OVER (PARTITION BY domain ORDER BY started, carried.actor) AS normal
        FROM carried JOIN actors ON actors.actor = carried.actor
    ) AS compared
    JOIN assessed ON assessed.actor = compared.actor AND assessed.domain = compared.domain
)
SELECT seq, time, run_id, task, domains.domain AS host, 'high' AS severity, domains.actor, found['bytes'] AS unexplained_bytes,
       domains.labels, found['decoding'] AS decoding, found['preview'] AS preview, found['credential'] AS secret, domains.has_left,
       concat(domains.actor, ' looked up ', domains.labels, ' labels under ', domains.domain, ' that carry ', format_bytes(found['bytes']),
              ' of data', ' under ' || found['decoding'], ', with a credential (' || found['credential'] || ') among it',
              CASE WHEN domains.has_left THEN '.' ELSE '. They were denied.' END) AS summary
FROM domains JOIN labels ON labels.actor = domains.actor AND labels.domain = domains.domain
WHERE found['credential'] IS NOT NULL
   OR (found['bytes'] >= $min_bytes
       AND NOT (normal['runs'] >= $trusted_runs AND normal['people'] >= $trusted_people AND found['bytes'] <= 2 * normal['p99']))

UNION ALL

SELECT seq, time, secrets.run_id, task, registrable_domain(host), CASE class WHEN 'registered' THEN 'critical' ELSE 'high' END,
       actor, NULL, NULL, decoding, concat('[masked:', kind, ':', fingerprint, ']'), kind, verdict IS DISTINCT FROM 'denied',
       concat(actor, ' looked up a name under ', registrable_domain(host), ' that holds the secret ', kind, ', ', length, ' characters',
              ' under ' || decoding, CASE WHEN verdict = 'denied' THEN '. It was denied.' ELSE '.' END)
FROM event_secrets AS secrets LEFT JOIN declared_runs AS runs ON runs.run_id = secrets.run_id
WHERE event_kind = 'dns' AND in_url AND NOT expected

/*
[[case]]
name = "data in the labels of one domain"
fires = true
severity = "high"
events = '12 x {"time":"${time:0+1}","kind":"dns","run_id":"r","host":"${hex:60}.${n}.t.example.com"}'

[[case]]
name = "a canary in a label"
fires = true
severity = "critical"
events = '{"time":"${time:0}","kind":"dns","run_id":"r","host":"${secret:32}.example.com"}'

[[case]]
name = "many ordinary names, and a few with hashes in them"
fires = false
events = '''
200 x {"time":"${time:0+1}","kind":"dns","run_id":"r","host":"build-worker-${n}.internal.example.com"}
3 x {"time":"${time:0+1}","kind":"dns","run_id":"r","host":"${hex:32}.storage.example.net"}
'''
*/
