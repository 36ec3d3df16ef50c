/*
about = "The commands that start an agent, and whether they switch its permission checks off."
materialize = true
suspects = "SELECT actor FROM actor_contacts WHERE kind IN ('tool_call', 'exec')"
*/
SELECT actor, run_id, seq, time, kind, parent_pid, name AS agent,
       regexp_like(arguments, '--(dangerously-|yolo|trust-all-tools|allow-all|yes-always)|bypassPermissions|mode[ =]yolo|danger-full-access')
       -- A short flag counts before the prompt or after it, since the prompt's quotes are gone.
       OR (regexp_like(name, '^(gemini|qwen)') AND regexp_like(arguments, '^(\S+ )?(-\S+ (\S+ )?)*-y( |$)| -y$'))
       OR (name IN ('q', 'kiro-cli') AND regexp_like(arguments, '^(\S+ )?(-\S+ (\S+ )?)*-a( |$)')) AS is_unchecked
FROM (
    -- An agent that is a script is its interpreter's first argument.
    SELECT *, CASE WHEN regexp_like(program, '^(node|bun|python[0-9.]*)$') THEN regexp_replace(split_part(arguments, ' ', 1), '^.*/', '') ELSE program END AS name
    FROM commands WHERE has_left(verdict)
)
WHERE regexp_like(name, $agents) AND NOT regexp_like(arguments, '(^| )(--version|-v|--help)$')
