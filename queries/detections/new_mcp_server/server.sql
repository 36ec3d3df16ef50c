/*
about = "A server that is new to a task. It is `low` if another task uses it."
*/
SELECT seq, time, actor, run_id, task, 'server' AS signal, server AS parameter, CASE WHEN is_in_fleet THEN 'low' ELSE 'medium' END AS severity,
       concat(actor, CASE WHEN seq IS NULL THEN ' was given' ELSE ' used' END, ' the MCP server ', server, ', which is new to ',
              CASE WHEN is_in_fleet THEN coalesce(task, 'its task') ELSE 'the fleet' END, '.') AS summary
FROM new_servers
