/*
about = "A version of a server's package that the fleet has not used. An update can change what a server does with all that it is given."
suspects = "SELECT actor FROM server_packages"
*/
WITH compared AS MATERIALIZED (
    SELECT used.*, run_id, task, is_new_task,
           baseline(0, CASE WHEN is_new_task OR approver IS NOT NULL THEN vote ELSE false END, NULL, NULL, NULL)
               OVER (PARTITION BY package, version ORDER BY time, used.actor) AS usual
    FROM server_packages AS used JOIN task_ages AS history ON history.actor = used.actor
    LEFT JOIN (SELECT DISTINCT actor AS approver, parameter AS approved FROM harmless WHERE rule = 'new_mcp_server')
           ON approver = used.actor AND approved = package
)
SELECT seq, time, actor, run_id, task, 'version' AS signal, package AS parameter, version, version AS _traits,
       concat(actor, ' fetched version ', version, ' of the MCP server ', package, ', which no run is known to use.') AS summary
FROM compared
WHERE usual['runs'] = 0 AND NOT is_new_task
  AND NOT EXISTS (SELECT 1 FROM new_servers WHERE new_servers.actor = compared.actor AND NOT is_in_fleet)
