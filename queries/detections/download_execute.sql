/*
id = "download_execute"
severity = "high"
key = ["actor", "file"]
watch = "actors"
history.names = [["name"]]
description = "A run fetched something, wrote a file, executed that file, and the new process called out."
next_steps = "Treat the sandbox as compromised. `tollbook hunt timeline run=RUN` shows what was fetched and what the process did next."

[settings]
fetch_seconds = { value = 120, about = "How long before the write the fetch may be." }
step_seconds = { value = 600, about = "How long may pass from the write to the execution, and from that to the call." }
trusted_runs = { value = 5, about = "Earlier runs that must have done this with a file of the same name for it to be a build step." }
trusted_people = { value = 2, about = "How many people those runs must come from." }
*/
WITH
-- A script is an argument of its interpreter, and may be named by a relative path: so any word counts, by its last part.
started AS (
    SELECT DISTINCT actor, seq, time, pid, process, regexp_replace(word, '^.*/', '') AS name
    FROM (
        SELECT actor, seq, time, pid, process, unnest(array_slice(string_to_array(concat_ws(' ', file, command), ' '), 1, 4)) AS word
        FROM traffic
        WHERE kind = 'exec'
    )
    WHERE word NOT LIKE '-%'
      AND (regexp_replace(word, '^.*/', '') = regexp_replace(coalesce(process, word), '^.*/', '')
           OR regexp_like(process, '(^|/)((ba|da|z|k)?sh|python[0-9.]*|node|deno|bun|perl|ruby|php|pwsh)$'))
),
executed AS MATERIALIZED (
    SELECT started.actor, run_id, started.name, started.pid, started.process, started.seq AS exec_seq, started.time AS exec_time,
           max(written.file) AS file, latest(written.seq, written.time) AS write_seq, max(written.time) AS write_time
    FROM started
    JOIN traffic AS written ON written.actor = started.actor AND regexp_replace(written.file, '^.*/', '') = started.name
    WHERE written.kind = 'file_write' AND written.time <= started.time
      AND to_unixtime(started.time) - to_unixtime(written.time) <= $step_seconds
    GROUP BY 1, 2, 3, 4, 5, 6, 7
),
called AS MATERIALIZED (
    SELECT executed.actor, executed.run_id, name, executed.file, exec_seq, exec_time, write_seq, write_time,
           first_value(seq ORDER BY time, seq) AS call_seq, min(time) AS call_time,
           first_value(coalesce(host, dst_ip) ORDER BY time, seq) AS called
    FROM executed JOIN traffic ON traffic.actor = executed.actor
    WHERE kind IN ('http', 'connection', 'dns') AND time >= exec_time AND to_unixtime(time) - to_unixtime(exec_time) <= $step_seconds
      AND coalesce(traffic.pid = executed.pid OR traffic.parent_pid = executed.pid, traffic.process = executed.process)
      AND NOT coalesce(in_cidr(dst_ip, '127.0.0.0/8') AND host IS NULL, false)
    GROUP BY 1, 2, 3, 4, 5, 6, 7, 8
),
names AS MATERIALIZED (SELECT DISTINCT actor, name FROM called),
chains AS (
    SELECT called.actor, called.run_id, name, called.file, exec_seq, exec_time, write_seq, write_time, call_seq, call_time, called,
           first_value(seq ORDER BY host IS NULL, time DESC, seq) AS fetch_seq,
           first_value(time ORDER BY host IS NULL, time DESC, seq) AS fetch_time,
           first_value(coalesce(host, dst_ip) ORDER BY host IS NULL, time DESC, seq) AS fetched_from
    FROM called JOIN traffic ON traffic.actor = called.actor
    WHERE kind IN ('http', 'connection') AND (verdict IS DISTINCT FROM 'denied') AND time <= write_time
      AND to_unixtime(write_time) - to_unixtime(coalesce(end_time, time)) <= $fetch_seconds
    GROUP BY 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11
),
-- A tool that many runs install and use does all of this too.
customary AS (
    SELECT chains.*, task, normal['runs'] AS earlier_runs,
           normal['runs'] >= $trusted_runs AND normal['people'] >= $trusted_people AS is_custom
    FROM chains
    JOIN (
        SELECT names.actor, name, task, baseline(0, vote, person, NULL, NULL) OVER (PARTITION BY name ORDER BY started, names.actor) AS normal
        FROM names JOIN actors ON actors.actor = names.actor
    ) AS history ON history.actor = chains.actor AND history.name = chains.name
)
SELECT unnest([fetch_seq, write_seq, exec_seq, call_seq]) AS seq, unnest([fetch_time, write_time, exec_time, call_time]) AS time,
       run_id, task, called AS host, actor, file, fetched_from, earlier_runs,
       concat(actor, ' fetched from ', fetched_from, ', wrote ', file, ' and executed it ', to_unixtime(exec_time) - to_unixtime(write_time),
              ' s later; the process then called ', called, '. ', earlier_runs, ' earlier runs did so with a file of that name.') AS summary
FROM customary
WHERE NOT is_custom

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
