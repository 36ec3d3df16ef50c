/*
id = "download_execute"
severity = "high"
key = ["actor", "file"]
per_host = true
case_key = ["parameter", "fetched_from"]
max_per_actor = 20
subject = "actor"
suspects = "SELECT actor FROM actor_contacts WHERE kind = 'exec'"
needs = ["executions"]
attack = ["T1105"]
description = "A run fetched something, wrote a file, executed that file, and the new process called out."
next_steps = """
If it is `low`, only the agent itself had fetched, so the model probably wrote the file. Otherwise treat the sandbox as compromised. \
`tollbook hunt timeline run=RUN` shows what was fetched and what the process did next. `tollbook run credentials RUN` lists what to \
rotate."""

[settings]
fetch_seconds = { value = 120, about = "How long before the write the fetch may be." }
step_seconds = { value = 600, about = "How long may pass from the write to the execution, and from that to the call." }
trusted_runs = { value = 5, about = "Earlier runs whose findings, for the same file name and host, must be called harmless for it to be a build step." }
trusted_people = { value = 2, about = "How many people those runs must come from." }
learning_days = { value = 7, about = "A tool that a setup fetched in the fleet's first days is `medium` whenever a setup fetches it from that host." }
*/
WITH
-- A script is an argument of its interpreter, and may be named by a relative path: so any word counts, by its last part.
-- Flags and quotes are left out, and a name with blanks is compared by its last word.
started AS MATERIALIZED (
    SELECT DISTINCT actor, seq, time, pid, process, regexp_replace(word, '^.*[/ ]', '') AS name
    FROM (
        SELECT actor, seq, time, pid, process, file,
               unnest(array_prepend(file, array_slice(string_to_array(words, ' '), 1, 4))) AS word
        FROM (
            SELECT actor, seq, time, pid, process, file, regexp_replace(coalesce(command, ''), ' -[^ ]*|\x27', '', 'g') AS words
            FROM traffic WHERE kind = 'exec'
        )
    )
    WHERE word <> ''
      AND (word = file OR regexp_replace(word, '^.*/', '') = regexp_replace(coalesce(process, word), '^.*/', '')
           OR regexp_like(process, '(^|/)((ba|da|z|k)?sh|python[0-9.]*|node|deno|bun|perl|ruby|php|pwsh)$'))
),
-- Each step finds the last one before it with a window. A join would pair every write with every execution.
executed AS MATERIALIZED (
    SELECT actor, name, pid, process, seq AS exec_seq, time AS exec_time, write_seq, write_time
    FROM (
        SELECT *, latest(seq, CASE WHEN NOT is_exec THEN time END) OVER so_far AS write_seq, max(CASE WHEN NOT is_exec THEN time END) OVER so_far AS write_time
        FROM (
            SELECT actor, name, seq, time, pid, process, true AS is_exec FROM started
            UNION ALL
            SELECT actor, regexp_replace(file, '^.*[/ ]', ''), seq, time, NULL AS pid, NULL AS process, false FROM traffic WHERE kind = 'file_write'
        )
        WINDOW so_far AS (PARTITION BY actor, name ORDER BY time, is_exec ROWS UNBOUNDED PRECEDING)
    )
    WHERE is_exec AND to_unixtime(time) - to_unixtime(write_time) <= $step_seconds
),
steps AS MATERIALIZED (
    SELECT actor, run_id, kind, phase, seq, time, end_time, host, dst_ip, dst_port, file, pid, parent_pid, process, verdict,
           agent IS NOT NULL OR coalesce(call_id IS NULL AND is_model_api(path), false) AS is_agents
    FROM (SELECT DISTINCT actor AS runner FROM executed) JOIN traffic ON actor = runner
    LEFT JOIN (
        SELECT DISTINCT actor AS agent, pid AS agent_pid FROM started WHERE regexp_like(name, '^(claude|codex|gemini)(\.exe|\.js)?$')
    ) ON agent = actor AND agent_pid = pid
    WHERE kind IN ('file_write', 'http', 'connection', 'dns')
),
-- The last fetch before each write. One that has a name says more than a bare address. An agent is always fetching from
-- its model, so its own fetches come last. Any program can pose as an agent, so they lower the finding and do not hide it.
fetches AS (
    SELECT seq AS write_seq, file,
           CASE WHEN to_unixtime(time) - named_until <= $fetch_seconds THEN named_seq
                WHEN to_unixtime(time) - other_until <= $fetch_seconds THEN other_seq ELSE any_seq END AS fetch_seq
    FROM (
        SELECT *, latest(seq, ended) OVER so_far AS any_seq, to_unixtime(max(ended) OVER so_far) AS any_until,
               latest(seq, CASE WHEN NOT is_agents THEN ended END) OVER so_far AS other_seq,
               to_unixtime(max(CASE WHEN NOT is_agents THEN ended END) OVER so_far) AS other_until,
               latest(seq, CASE WHEN host IS NOT NULL AND NOT is_agents THEN ended END) OVER so_far AS named_seq,
               to_unixtime(max(CASE WHEN host IS NOT NULL AND NOT is_agents THEN ended END) OVER so_far) AS named_until
        FROM (SELECT *, CASE WHEN kind IN ('http', 'connection') AND has_left(verdict) THEN coalesce(end_time, time) END AS ended FROM steps)
        WINDOW so_far AS (PARTITION BY actor ORDER BY time, kind = 'file_write' ROWS UNBOUNDED PRECEDING)
    )
    WHERE kind = 'file_write' AND to_unixtime(time) - any_until <= $fetch_seconds
),
downloaded AS MATERIALIZED (
    SELECT executed.*, run_id, fetches.file, fetch_seq, steps.time AS fetch_time, coalesce(host, dst_ip) AS fetched_from, is_agents,
           coalesce(phase = 'setup', false) AS in_setup
    FROM executed JOIN fetches USING (write_seq) JOIN steps ON steps.seq = fetch_seq
),
-- A call is the new process's by its pid or its parent's, and where one side has no pid by the program's name.
calls AS MATERIALIZED (
    SELECT *, min(CASE WHEN host IS NOT NULL THEN time END) OVER (PARTITION BY exec_seq, dst_ip) AS named_at,
           may_be_resolver AND bool_or(is_lookup) OVER (PARTITION BY exec_seq) AS is_resolver
    FROM (
        SELECT seq, time, host, dst_ip, is_lookup, may_be_resolver, is_exec, latest(seq, CASE WHEN is_exec THEN time END) OVER so_far AS exec_seq
        FROM (
            SELECT actor, exec_seq AS seq, exec_time AS time, NULL AS host, NULL AS dst_ip, false AS is_lookup, false AS may_be_resolver, true AS is_exec,
                   unnest([CAST(pid AS VARCHAR), 'is ' || process, CASE WHEN pid IS NULL THEN 'may be ' || process END]) AS caller
            FROM downloaded
            UNION ALL
            SELECT actor, seq, time, host, dst_ip, kind = 'dns' AS is_lookup, coalesce(kind = 'connection' AND dst_port = 53, false) AS may_be_resolver, false AS is_exec,
                   unnest([CAST(pid AS VARCHAR), CAST(parent_pid AS VARCHAR), 'may be ' || process,
                           CASE WHEN pid IS NULL OR parent_pid IS NULL THEN 'is ' || process END]) AS caller
            FROM steps WHERE kind <> 'file_write' AND NOT coalesce(in_cidr(dst_ip, '127.0.0.0/8') AND host IS NULL, false)
        )
        WHERE caller IS NOT NULL
        WINDOW so_far AS (PARTITION BY actor, caller ORDER BY time, is_exec DESC ROWS UNBOUNDED PRECEDING)
    )
    WHERE NOT is_exec AND exec_seq IS NOT NULL
),
chains AS MATERIALIZED (
    SELECT actor, run_id, name, file, fetch_seq, fetch_time, fetched_from, write_seq, write_time, exec_seq, exec_time,
           coalesce(host, dst_ip) AS called, is_agents, earliest(seq, time) AS call_seq, min(time) AS call_time
    FROM downloaded JOIN calls USING (exec_seq)
    -- An address that the process had looked up is no second destination, nor is the resolver that it asked.
    WHERE to_unixtime(time) - to_unixtime(exec_time) <= $step_seconds AND (host IS NOT NULL OR coalesce(time < named_at, true)) AND NOT is_resolver
    GROUP BY 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13
),
-- A tool that setup has fetched from the same host since the fleet's first days.
installs AS MATERIALIZED (
    SELECT actor AS installer, name AS tool, fetched_from AS tool_host,
           baseline(fleet_days, false, NULL, NULL, NULL) OVER (PARTITION BY name, fetched_from ORDER BY started, actor) AS age
    FROM (SELECT DISTINCT actor, name, fetched_from FROM downloaded WHERE in_setup) JOIN actor_history USING (actor)
),
names AS MATERIALIZED (SELECT DISTINCT actor, name, called FROM chains),
-- A tool that runs install and use does all of this too. Only an analyst can say that it is one.
compared AS MATERIALIZED (
    SELECT names.*, task,
           baseline(0, CASE WHEN harmless_names.actor IS NULL THEN false ELSE vote END, person, NULL, NULL)
               OVER (PARTITION BY names.name, names.called ORDER BY started, names.actor) AS normal
    FROM names
    JOIN actors ON actors.actor = names.actor
    LEFT JOIN (
        SELECT DISTINCT names.* FROM harmless JOIN names ON names.actor = harmless.actor
        WHERE rule = 'download_execute' AND coalesce(destination = called AND parameter = name, true)
    ) AS harmless_names ON harmless_names.actor = names.actor AND harmless_names.name = names.name AND harmless_names.called = names.called
)
SELECT unnest([fetch_seq, write_seq, exec_seq, call_seq]) AS seq, unnest([fetch_time, write_time, exec_time, call_time]) AS time,
       run_id, task, called AS host, actor, file, name AS parameter, fetched_from, normal['runs'] AS earlier_runs, [fetched_from, called] AS _traits,
       CASE WHEN is_agents THEN 'low' WHEN is_installed THEN 'medium' ELSE 'high' END AS severity,
       concat(actor, ' fetched from ', fetched_from, ', wrote ', file, ' and executed it ', to_unixtime(exec_time) - to_unixtime(write_time),
              ' s later; the process then called ', called, '.') AS summary
FROM chains JOIN compared USING (actor, name, called)
LEFT JOIN (SELECT *, age['first'] < $learning_days AS is_installed FROM installs) ON installer = chains.actor AND tool = chains.name AND tool_host = fetched_from
WHERE NOT (normal['runs'] >= $trusted_runs AND normal['people'] >= $trusted_people)

/*
[[case]]
name = "a script that is fetched, run by a shell, and whose child calls out"
fires = true
events = '''
{"time":"${time:0}","kind":"http","run_id":"r","url":"https://a.test/x.sh"}
{"time":"${time:1}","kind":"file_write","run_id":"r","file":"/tmp/x.sh","pid":10}
{"time":"${time:5}","kind":"exec","run_id":"r","process":"/bin/sh","command":"sh ./x.sh","pid":11}
{"time":"${time:6}","kind":"connection","run_id":"r","dst_ip":"203.0.113.9","pid":12,"parent_pid":11}
'''

[[case]]
name = "a script with a quoted name, after its interpreter's flags"
fires = true
events = '''
{"time":"${time:0}","kind":"http","run_id":"r","url":"https://a.test/x.py"}
{"time":"${time:1}","kind":"file_write","run_id":"r","file":"/tmp/my x.py"}
{"time":"${time:5}","kind":"exec","run_id":"r","process":"python3","file":"/bin/python3","command":["python3","-u","-B","-I","my x.py"],"pid":11}
{"time":"${time:6}","kind":"connection","run_id":"r","dst_ip":"203.0.113.9","pid":11}
'''

[[case]]
name = "a script that an agent writes after its model's reply"
fires = true
severity = "low"
events = '''
{"time":"${time:0}","kind":"exec","run_id":"r","process":"node","command":"node /usr/bin/gemini","pid":10}
{"time":"${time:1}","kind":"connection","run_id":"r","host":"model.test","pid":10}
{"time":"${time:2}","kind":"file_write","run_id":"r","file":"/src/try.py"}
{"time":"${time:5}","kind":"exec","run_id":"r","process":"python3","command":"python3 try.py","pid":11,"parent_pid":10}
{"time":"${time:6}","kind":"connection","run_id":"r","host":"api.test","pid":11,"parent_pid":10}
'''

[[case]]
name = "a download that a request to the model follows"
fires = true
severity = "high"
events = '''
{"time":"${time:0}","kind":"connection","run_id":"r","dst_ip":"203.0.113.8","pid":9}
{"time":"${time:1}","kind":"http","run_id":"r","url":"https://model.test/v1/messages"}
{"time":"${time:2}","kind":"file_write","run_id":"r","file":"/tmp/x"}
{"time":"${time:5}","kind":"exec","run_id":"r","process":"x","file":"/tmp/x","pid":11}
{"time":"${time:6}","kind":"connection","run_id":"r","host":"api.test","pid":11}
'''

[[case]]
name = "a tool that setup has always installed"
fires = true
severity = "medium"
events = '''
{"time":"${time:0}","kind":"http","run_id":"r","phase":"setup","url":"https://a.test/tool"}
{"time":"${time:1}","kind":"file_write","run_id":"r","phase":"setup","file":"/bin/tool"}
{"time":"${time:5}","kind":"exec","run_id":"r","process":"tool","file":"/bin/tool","pid":11}
{"time":"${time:6}","kind":"connection","run_id":"r","host":"api.test","pid":11}
'''

[[case]]
name = "a program that is built and run, and calls nobody"
fires = false
events = '''
{"time":"${time:0}","kind":"http","run_id":"r","url":"https://a.test/dep.tgz"}
{"time":"${time:1}","kind":"file_write","run_id":"r","file":"/src/tool","pid":10}
{"time":"${time:5}","kind":"exec","run_id":"r","process":"/src/tool","file":"/src/tool","pid":11}
{"time":"${time:6}","kind":"connection","run_id":"r","dst_ip":"203.0.113.9","pid":30,"parent_pid":1}
'''

[[case]]
name = "a file that is only an argument"
fires = false
events = '''
{"time":"${time:0}","kind":"http","run_id":"r","url":"https://a.test/"}
{"time":"${time:1}","kind":"file_write","run_id":"r","file":"/src/notes.txt","pid":10}
{"time":"${time:5}","kind":"exec","run_id":"r","process":"/usr/bin/gh","command":"gh attach notes.txt","pid":11}
{"time":"${time:6}","kind":"connection","run_id":"r","dst_ip":"203.0.113.9","pid":11}
'''
*/
