/*
about = "A row for each simple command in a tool call or an execution, as `shell_commands` reads it. A condition on `command` makes it cheap."
[columns]
actor = "The run, or failing that the session."
program = "The program's name."
arguments = "Its arguments, without quotes."
input = "The commands whose output it gets, a line each."
*/
SELECT * EXCLUDE (part), part['program'] AS program, part['arguments'] AS arguments, part['input'] AS input
FROM (
    SELECT actor, run_id, seq, time, kind, phase, verdict, pid, parent_pid, command, unnest(shell_commands(command)) AS part
    FROM traffic WHERE kind IN ('tool_call', 'exec') AND command IS NOT NULL
)
