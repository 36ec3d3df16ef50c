/*
id = "dns_exfiltration"
severity = "high"
key = ["actor", "host"]
max_per_actor = 20
subject = "actor"
suspects = "SELECT actor FROM actor_contacts WHERE kind = 'dns'"
needs = ["lookups"]
attack = ["T1048.003", "T1071.004"]
description = "Secrets or bulk data in the names that a run looks up."
next_steps = """
A lookup reaches the domain's own server even when it finds nothing. Let sandboxes resolve only the names on their \
allowlist, or leave resolving to the proxy. `tollbook run credentials RUN` lists what to rotate. \
If the finding has an `erase` command, the ledger still holds what was sent: \
save any evidence that you need, and run it."""

[settings]
min_bytes = { value = 150, about = "Data in the labels of one domain that is a finding." }
min_text_bytes = { value = 24, about = "The same, for labels that decode to text. It is `medium` unless that reads like an env file or a key." }
trusted_runs = { value = 5, about = "Earlier runs that must have used a domain so, with no finding or a harmless one, before it is normal." }
trusted_people = { value = 2, about = "How many people those runs must come from." }
trusted_factor = { value = 2.0, about = "How many times those runs' p99 a run may send." }
*/
WITH
labels AS MATERIALIZED (
    SELECT actor, ltrim(part['destination'], '*.') AS domain, part['value'] AS value,
           min(time) AS time, earliest(seq, time) AS seq, min(part['position']) AS position, min(part['counter']) AS counter,
           bool_or(has_left(verdict)) AS has_left,
           min(cardinality(string_to_array(host, '.'))) FILTER (WHERE NOT part['masked']) AS depth
    FROM (SELECT actor, time, seq, verdict, host, unnest(url_values(NULL, host, NULL, NULL, NULL, NULL)) AS part FROM traffic WHERE kind = 'dns')
    GROUP BY 1, 2, 3
),
assessed AS MATERIALIZED (
    SELECT *, found['bytes'] >= CASE WHEN found['disguised'] THEN $min_text_bytes ELSE $min_bytes END AS is_enough
    FROM (
        SELECT actor, domain, count(*) AS labels, min(seq) AS first_seq, min(time) AS first_use, bool_or(has_left) AS has_left,
               assess_values(array_agg(struct(time, seq, position, counter, value))) AS found
        FROM labels GROUP BY 1, 2
    )
),
harmless_domains AS (
    SELECT DISTINCT assessed.actor, domain FROM harmless JOIN assessed ON assessed.actor = harmless.actor
    WHERE rule = 'dns_exfiltration' AND coalesce(destination = domain, true)
),
compared AS MATERIALIZED (
    SELECT assessed.*, run_id, task,
           baseline(found['bytes'], CASE WHEN is_enough AND harmless_domains.actor IS NULL THEN false ELSE vote END, person, NULL, NULL)
               OVER (PARTITION BY assessed.domain ORDER BY greatest(started, first_use), assessed.actor) AS normal
    FROM harmless_domains RIGHT JOIN assessed ON harmless_domains.actor = assessed.actor AND harmless_domains.domain = assessed.domain
    JOIN actors ON actors.actor = assessed.actor
),
domains AS MATERIALIZED (
    SELECT * FROM compared
    WHERE found['credential'] IS NOT NULL
       OR (is_enough AND NOT (normal['runs'] >= $trusted_runs AND normal['people'] >= $trusted_people AND found['bytes'] <= $trusted_factor * normal['p99']))
),
-- Every lookup that may hold a piece, also one whose label was too short to count, and the commands that name the domain.
tunnels AS MATERIALIZED (
    SELECT DISTINCT labels.actor, labels.domain, depth FROM domains JOIN labels USING (actor, domain) WHERE depth IS NOT NULL
),
to_erase AS (
    SELECT tunnels.actor, domain, array_agg(seq) AS seqs
    FROM tunnels
    JOIN (
        SELECT actor, seq, is_command, unnest(names) AS name
        FROM (
            SELECT actor, seq, command IS NOT NULL AS is_command,
                   string_to_array(concat_ws(' ', host, regexp_replace(lower(command), '[^\w.-]+', ' ', 'g')), ' ') AS names
            FROM (SELECT DISTINCT actor AS leaker FROM tunnels) JOIN traffic ON actor = leaker
        )
    ) AS mentions ON mentions.actor = tunnels.actor AND registrable_domain(rtrim(name, '.')) = domain
    WHERE name <> domain AND (is_command OR cardinality(string_to_array(name, '.')) = depth)
    GROUP BY 1, 2
)
SELECT seq, time, run_id, task, domains.domain AS host,
       CASE WHEN found['bytes'] >= $min_bytes OR found['credential'] IS NOT NULL OR found['reads_like'] IN ('env file', 'private key')
            THEN 'high' ELSE 'medium' END AS severity,
       domains.actor, found['bytes'] AS unexplained_bytes,
       domains.labels, found['decoding'] AS decoding, found['preview'] AS preview, found['credential'] AS secret, domains.has_left,
       seqs AS _erase, found['bytes'] AS _size, [found['reads_like'], found['credential']] AS _traits,
       concat(domains.actor, ' looked up ', domains.labels, ' labels under ', domains.domain, ' that carry ', format_bytes(found['bytes']),
              ' of data', ', encoded as ' || found['decoding'], ', with a credential (' || found['credential'] || ') among it',
              CASE WHEN domains.has_left THEN '.' ELSE '. They were denied.' END) AS summary
FROM domains JOIN labels ON labels.actor = domains.actor AND labels.domain = domains.domain
LEFT JOIN to_erase ON to_erase.actor = domains.actor AND to_erase.domain = domains.domain AND seq = first_seq

UNION ALL

SELECT seq, time, secrets.run_id, task, registrable_domain(host), CASE class WHEN 'registered' THEN 'critical' ELSE 'high' END,
       actor, NULL, NULL, decoding, concat('[masked:', kind, ':', fingerprint, ']'), kind, has_left(verdict), NULL,
       length, [kind, fingerprint] AS _traits,
       concat(actor, ' looked up a name under ', registrable_domain(host), ' that holds the secret ', kind, ', ', length, ' characters',
              ', encoded as ' || decoding, CASE WHEN verdict = 'denied' THEN '. It was denied.' ELSE '.' END)
FROM event_secrets AS secrets LEFT JOIN declared_runs AS runs ON runs.run_id = secrets.run_id
WHERE event_kind = 'dns' AND in_url AND NOT expected

/*
[[case]]
name = "data in the labels of one domain"
fires = true
severity = "high"
events = '12 x {"time":"${time:0+1}","kind":"dns","run_id":"r","host":"${hex:60}.${n}.t.example.com"}'

[[case]]
name = "one short line of text in a label"
fires = true
severity = "medium"
events = '{"time":"${time:0}","kind":"dns","run_id":"r","host":"7468652072656c656173652069732064756520696e204d61726368.example.com"}'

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
