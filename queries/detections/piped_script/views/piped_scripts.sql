/*
about = "Each interpreter that was given no script of its own, with the download that fed it: in one command line, or as a process beside it."
materialize = true
*/
WITH
interpreters AS MATERIALIZED (
    SELECT * FROM commands
    WHERE regexp_like(command, 'curl|wget|(?i:iwr|irm|invoke-)|^\S*(sh|python[0-9.]*|node|perl|ruby)( -\S*)*$')
      AND regexp_like(program, '^((ba|da|z|k|a|fi)?sh|python[0-9.]*|node|deno|bun|perl|ruby|php|pwsh|powershell|(?i:iex|invoke-expression)|eval|source|\.|\$\(\))$')
      AND regexp_like(arguments, '^(-[a-zA-Z-]* )*($|-[a-zA-Z]*$|(-|-s|/dev/stdin)( |$)|\$\(\)|\d?>)')
),
fed AS (
    SELECT actor, run_id, seq, time, phase, verdict, program, input FROM interpreters WHERE input IS NOT NULL AND program <> '$()'
    UNION ALL
    SELECT shell.actor, shell.run_id, shell.seq, shell.time, shell.phase, shell.verdict, shell.program, concat(download.program, ' ', download.arguments)
    FROM interpreters AS shell
    JOIN commands AS download ON download.actor = shell.actor AND download.parent_pid = shell.parent_pid
    WHERE shell.input IS NULL AND regexp_like(download.command, '^\S*(curl|wget) ') AND download.program IN ('curl', 'wget')
      AND abs(to_unixtime(download.time) - to_unixtime(shell.time)) <= 1 AND NOT regexp_like(download.arguments, '(^| )(-\w*o|--output) [^-]')
)
SELECT * EXCLUDE (url), url_host(url) AS host, url_path(url) AS path
FROM (
    SELECT * EXCLUDE (input), regexp_like(input, '(?m)^(base64|xxd|openssl|rev) ') AS is_decoded,
           'http://' || regexp_match(input, '(?m)^(?i:curl|wget|iwr|irm|invoke-webrequest|invoke-restmethod) (?:.*?https?://|(?:-\S+ )*)([\w-]+\.[^\s]+)')[1] AS url
    FROM fed
)
WHERE NOT is_private_ip(url_host(url))
