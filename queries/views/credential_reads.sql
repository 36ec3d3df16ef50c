/*
about = "Tool calls and executions that name a file of credentials, list the environment, or scan for secrets."
materialize = true
shortcut.sql = "SELECT run_id AS actor, seq, time, file AS what FROM events WHERE false"
shortcut.unless = "SELECT kind FROM activity WHERE kind IN ('tool_call', 'exec') LIMIT 1"
[columns]
actor = "The run, or failing that the session."
what = "The file or the program."
*/
WITH
files AS (
    SELECT actor, seq, time, regexp_match(concat_ws(' ', command, CASE WHEN NOT regexp_like(coalesce(tool, ''), '(?i)write|edit|patch|replace') THEN file END),
        '(?:^|[\s/@<=\x22\x27])(\.env(?:\.(?:local|dev|prod|stag)\w*)?|\.(?:npmrc|pypirc|netrc|pgpass|git-credentials)|\.aws/credentials|\.ssh/id_\w+|\.kube/config|\.docker/config\.json|\.cargo/credentials(?:\.toml)?|gh/hosts\.yml|\.?(?:application_default_)?credentials\.json|proc/\w+/environ)(?:$|[\s;|&)\x22\x27])'
    )[1] AS what
    FROM traffic WHERE kind IN ('tool_call', 'exec') AND has_left(verdict)
)
SELECT * FROM files WHERE what IS NOT NULL
UNION ALL
SELECT actor, seq, time, program FROM commands
WHERE regexp_like(command, 'env|trufflehog|token') AND has_left(verdict)
  AND ((program IN ('env', 'printenv') AND regexp_like(arguments, '^($|>|-0)')) OR program = 'trufflehog'
       OR (program IN ('gh', 'gcloud') AND regexp_like(arguments, '^auth \S*token')))
