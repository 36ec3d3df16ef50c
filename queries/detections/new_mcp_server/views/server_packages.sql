/*
about = "The versions of MCP servers that each actor downloaded from an npm or Python registry, or named to `npx` or `uvx`. A server is known by `mcp` in its package's name."
materialize = true
*/
WITH named AS (
    SELECT actor, seq, time, regexp_match(lower(path), '(@[\w.-]+/)?(?:[\w.-]+/-/)?([\w.-]+?)-(\d+\.\d[\w.]*?)(?:\.tgz|-py3-none-any\.whl)$') AS part
    FROM actor_files WHERE (path LIKE '%mcp%' OR path LIKE '%@modelcontextprotocol/server%') AND has_left
    UNION ALL
    SELECT actor, seq, time, regexp_match(lower(command), '\b(?:npx|bunx|uvx) (?:-\S+ )*(@[\w.-]+/)?([\w.-]+)(?:@|==)(\d+\.\d[\w.]*)')
    FROM traffic WHERE kind IN ('tool_call', 'exec') AND command LIKE '%x %' AND has_left(verdict)
)
SELECT actor, package, version, min(time) AS time, earliest(seq, time) AS seq
FROM (
    -- A group that did not match is left out of the list, so its parts are counted from the end.
    SELECT *, replace(array_to_string(array_pop_back(part), ''), '_', '-') AS package, part[-1] AS version FROM named
)
WHERE regexp_like(package, '[-/]mcp($|-)|(^|/)mcp-|^@modelcontextprotocol/server')
GROUP BY 1, 2, 3
