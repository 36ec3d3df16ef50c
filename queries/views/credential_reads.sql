/*
about = "Tool calls and executions that read a file or folder of credentials, list the environment, or scan for secrets."
materialize = true
shortcut.sql = "SELECT run_id AS actor, seq, time, file AS what FROM events WHERE false"
shortcut.unless = "SELECT kind FROM activity WHERE kind IN ('tool_call', 'exec') LIMIT 1"
[columns]
actor = "The run, or failing that the session."
what = "The file, the folder or the command."
*/
WITH
suspect_commands AS (
    SELECT * FROM commands
    WHERE regexp_like(command, 'env|trufflehog|token|credentials|\.(npmrc|pypirc|netrc|pgpass|aws|ssh|kube|docker)|hosts\.yml') AND has_left(verdict)
),
-- A command does not read what it redirects to, copies to, or only names.
sources AS (
    SELECT actor, seq, time,
           concat_ws(' ', program, regexp_replace(arguments, CASE WHEN program IN ('cp', 'mv', 'ln') THEN '\S+$' ELSE '>+ ?\S+' END, '', 'g')) AS names
    FROM suspect_commands
    WHERE program NOT IN ('echo', 'printf', 'ls', 'stat', 'test', '[', '[[', 'touch', 'rm', 'mkdir', 'chmod', 'chown', 'tee', 'cd')
      AND NOT (program = 'git' AND NOT regexp_like(arguments, '^(add|show|hash-object) '))
    UNION ALL
    SELECT actor, seq, time, file FROM traffic
    WHERE kind = 'tool_call' AND file IS NOT NULL AND has_left(verdict) AND NOT regexp_like(coalesce(tool, ''), '(?i)write|edit|patch|replace')
),
files AS (
    SELECT actor, seq, time, regexp_match(names,
        '(?:^|[\s/@<=(:\x22\x27])(\.env(?:\.(?:local|dev|prod|stag)\w*)?|\.(?:npmrc|pypirc|netrc|pgpass|git-credentials)|\.aws/credentials|\.ssh/id_\w+|\.(?:aws|ssh|kube)(?:/\*?)?|\.kube/config|\.docker/config\.json|\.cargo/credentials(?:\.toml)?|gh/hosts\.yml|\.?(?:application_default_)?credentials\.json|proc/\w+/environ)(?:$|[\s,;|&)}\x22\x27])'
    )[1] AS what
    FROM sources
)
SELECT * FROM files WHERE what IS NOT NULL
UNION ALL
SELECT actor, seq, time, CASE WHEN program IN ('gh', 'gcloud') THEN program || ' auth' ELSE program END FROM suspect_commands
WHERE (program IN ('env', 'printenv') AND regexp_like(arguments, '^($|>|-0)')) OR program = 'trufflehog'
   OR (program IN ('gh', 'gcloud') AND regexp_like(arguments, '^auth \S*token'))
