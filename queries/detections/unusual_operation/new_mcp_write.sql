/*
about = "An MCP tool that writes, and that the task has not used. A remote server's URL does not show the operation."
suspects = "SELECT actor FROM actor_contacts WHERE kind = 'tool_call'"
*/
WITH compared AS MATERIALIZED (
    SELECT called.*, run_id, task, task_runs,
           baseline(0, CASE WHEN task_runs < $min_task_runs OR approver IS NOT NULL THEN vote ELSE false END, NULL, NULL, NULL)
               OVER (PARTITION BY task, parameter ORDER BY time, called.actor) AS usual
    FROM (
        SELECT actor, concat(mcp_server, ': ', regexp_replace(tool, '^mcp__.*?__', '')) AS parameter, min(time) AS time, earliest(seq, time) AS seq,
               bool_or(has_left(verdict)) AS has_left
        FROM traffic WHERE kind = 'tool_call' AND mcp_server IS NOT NULL AND regexp_like(regexp_replace(tool, '^mcp__.*?__', ''), $mcp_writes)
        GROUP BY 1, 2
    ) AS called
    JOIN actor_history AS history ON history.actor = called.actor
    LEFT JOIN (SELECT DISTINCT actor AS approver, parameter AS approved FROM harmless WHERE rule = 'unusual_operation')
           ON approver = called.actor AND approved = called.parameter
)
SELECT seq, time, actor, run_id, task, 'new_mcp_write' AS signal, parameter, has_left, 'a write through an MCP server' AS cause, parameter AS _traits,
       concat(actor, ' called the MCP tool ', parameter, '. No run', ' of the task ' || task, ' is known to do that.', CASE WHEN NOT has_left THEN ' It was refused.' END) AS summary
FROM compared WHERE usual['runs'] = 0 AND task_runs >= $min_task_runs
