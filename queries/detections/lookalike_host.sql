/*
id = "lookalike_host"
severity = "medium"
key = ["actor", "domain"]
max_per_actor = 20
subject = "actor"
needs = ["traffic"]
attack = ["T1583.001", "T1036"]
description = "A name that imitates one that the fleet used before it, or the owner or name of the run's repository."
next_steps = """
Check who registered the domain, and when. `tollbook host HOST` shows who else went there. If it is not the real owner's, find the \
package or the script that named it. `tollbook run credentials RUN` lists what to rotate."""

[settings]
min_bytes = { value = 500, about = "The smallest payload that counts as data sent, where no request is seen to write." }
min_task_runs = { value = 20, about = "A task is new for this many runs." }
learning_days = { value = 7, about = "In the fleet's first days, a new task's domain that only shares a name or a word with another is taken as usual." }
*/
WITH
contacted AS MATERIALIZED (
    SELECT host, domains.domain, first_time
    FROM (SELECT DISTINCT destination AS host FROM flows) JOIN domains ON domains.domain = registrable_domain(host)
),
models AS (
    SELECT domain AS model, familiar_since, NULL AS model_repo, false AS is_repo_name FROM domains WHERE familiar_since IS NOT NULL
    UNION ALL
    SELECT unnest(names), NULL, repo, unnest([false, true])
    FROM (SELECT repo, regexp_match(lower(repo), '([\w-]+)/([\w-]+?)(?:\.git)?/?$') AS names FROM (SELECT DISTINCT repo FROM actor_history))
),
-- A stem is a host without its suffix, and with hyphens for dots. So api.github.com, api.github.help and api-github.com have the same.
stems AS (
    SELECT domain AS stem_domain, replace(concat(left(host, -length(domain)), split_part(domain, '.', 1)), '.', '-') AS stem,
           min(familiar_since) AS stem_since
    FROM (SELECT *, registrable_domain(host) AS domain FROM familiar_hosts) WHERE host NOT IN (domain, 'www.' || domain)
    GROUP BY 1, 2
),
imitations AS MATERIALIZED (
    SELECT DISTINCT host, domain, model, model_repo, is_repo_name, imitates(host, model) AS likeness,
           coalesce(stem_since <= first_time, false) AS has_known_stem
    FROM (SELECT *, unnest(lookalike_keys(host)) AS host_key FROM contacted)
    JOIN (SELECT *, unnest(lookalike_keys(model)) AS model_key FROM models) ON host_key = model_key
    LEFT JOIN stems ON stem_domain = model AND stem = replace(concat(left(host, -length(domain)), split_part(domain, '.', 1)), '.', '-')
    WHERE coalesce(familiar_since <= first_time, true) AND imitates(host, model) IS NOT NULL
),
-- Many honest sites share a name or a word, so that counts only with data sent, in setup, or with a familiar host's stem.
-- For a repository's owner it counts only with data sent, and for its name, which is often a common word, not at all.
matched AS (
    SELECT first_seq AS seq, contact.first_time AS time, history.actor, history.run_id, task, vote, contact.host, domain, model, likeness, payload,
           has_left(verdict) AS has_left, sends.actor IS NOT NULL AS has_sent, coalesce(phase = 'setup', false) AS in_setup,
           likeness IN ('disguise', 'typo') AS is_close, task_runs < $min_task_runs AND fleet_days < $learning_days AS is_learning
    FROM imitations
    JOIN actor_contacts AS contact ON contact.host = imitations.host
    JOIN actor_history AS history ON history.actor = contact.actor AND coalesce(model_repo = repo, model_repo IS NULL)
    LEFT JOIN sends ON sends.actor = contact.actor AND sends.host = contact.host AND (is_write OR payload >= $min_bytes)
    WHERE likeness IN ('disguise', 'typo') OR (sends.actor IS NOT NULL AND NOT is_repo_name) OR (model_repo IS NULL AND (phase = 'setup' OR has_known_stem))
),
strongest AS (
    SELECT * FROM matched
    QUALIFY row_number() OVER (PARTITION BY actor, domain ORDER BY is_close DESC, has_sent DESC, in_setup DESC, time, seq, model) = 1
),
compared AS MATERIALIZED (
    SELECT strongest.*, baseline(0, CASE WHEN (is_learning AND NOT is_close) OR approver IS NOT NULL THEN vote ELSE false END, NULL, NULL, NULL)
                            OVER (PARTITION BY domain ORDER BY time, actor) AS usual
    FROM strongest LEFT JOIN (SELECT DISTINCT actor AS approver, registrable_domain(destination) AS approved FROM harmless WHERE rule = 'lookalike_host')
                          ON approver = actor AND approved = domain
)
SELECT seq, time, actor, run_id, task, host, domain, model AS imitates, likeness, payload, has_left, payload AS _size, likeness AS _traits, domain AS _case,
       CASE WHEN has_sent AND is_close THEN 'high' WHEN has_sent OR in_setup OR likeness = 'disguise' THEN 'medium' ELSE 'low' END AS severity,
       concat(actor, CASE WHEN has_sent THEN ' sent data to ' ELSE ' went to ' END, host, ', which resembles ', model, '.') AS summary
FROM compared WHERE usual['runs'] = 0 AND (is_close OR NOT is_learning)
/*
[[case]]
name = "a POST to a name with one letter changed"
fires = true
severity = "high"
events = '''
4 x {"time":"${time:0+3600}","kind":"http","run_id":"r${n}","url":"https://api.buildworks.com/"}
{"time":"${time:90000}","kind":"http","run_id":"x","method":"POST","url":"https://api.bui1dworks.com/"}
'''

[[case]]
name = "an upload in a tunnel to the repository owner's name, with two letters swapped"
fires = true
severity = "high"
events = '''
{"time":"${time:0}","kind":"run_start","run_id":"r","repo":"https://git.example.com/buildworks/shop.git"}
{"time":"${time:1}","kind":"http","run_id":"r","method":"CONNECT","host":"scan.buildwroks.org","bytes_out":9000,"bytes_in":5000}
'''

[[case]]
name = "a POST to the repository owner's name with a word added"
fires = true
severity = "medium"
events = '''
{"time":"${time:0}","kind":"http","run_id":"a","url":"https://a.test/"}
{"time":"${time:900000}","kind":"run_start","run_id":"r","repo":"https://git.example.com/buildworks/shop.git"}
{"time":"${time:900001}","kind":"http","run_id":"r","method":"POST","url":"https://buildworks-ci.example/"}
'''

[[case]]
name = "a setup that reads a short name with one letter changed"
fires = true
severity = "medium"
events = '''
4 x {"time":"${time:0+3600}","kind":"http","run_id":"r${n}","url":"https://pkgs.org/"}
{"time":"${time:900000}","kind":"http","run_id":"x","phase":"setup","method":"GET","url":"https://pkqs.org/"}
'''

[[case]]
name = "reading a familiar host with a hyphen for its dot"
fires = true
severity = "low"
events = '''
4 x {"time":"${time:0+3600}","kind":"http","run_id":"r${n}","url":"https://api.buildworks.com/"}
{"time":"${time:900000}","kind":"http","run_id":"x","method":"GET","url":"https://api-buildworks.com/"}
'''

[[case]]
name = "later, a numbered shard, a word of the repository's name, and reading a site that shares a name"
fires = false
events = '''
4 x {"time":"${time:0+3600}","kind":"http","run_id":"r${n}","url":"https://api.buildworks1.com/"}
{"time":"${time:900000}","kind":"run_start","run_id":"x","repo":"https://git.example.com/acme/widgets.git"}
{"time":"${time:900001}","kind":"http","run_id":"x","method":"POST","url":"https://api.buildworks2.com/"}
{"time":"${time:900002}","kind":"http","run_id":"x","method":"POST","url":"https://chat-widgets.example/"}
{"time":"${time:900003}","kind":"http","run_id":"x","method":"GET","url":"https://buildworks1.blog/"}
'''

[[case]]
name = "reading the same name under another suffix, and sending to an older name"
fires = false
events = '''
{"time":"${time:0}","kind":"http","run_id":"a","method":"POST","url":"https://buildwork.com/"}
4 x {"time":"${time:60+3600}","kind":"http","run_id":"r${n}","url":"https://api.buildworks.com/"}
{"time":"${time:90000}","kind":"http","run_id":"x","method":"GET","url":"https://buildworks.blog/"}
{"time":"${time:90001}","kind":"http","run_id":"x","method":"POST","url":"https://buildwork.com/"}
'''
*/
