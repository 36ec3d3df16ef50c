/*
about = "An agent with a package manager's install, or an install script, among its five nearest ancestors."
suspects = "SELECT actor FROM agent_starts WHERE parent_pid IS NOT NULL"
*/
WITH
processes AS MATERIALIZED (
    SELECT actor AS owner, pid AS process_id, parent_pid AS parent_id, seq AS process_seq, time AS process_time, command,
           coalesce(regexp_like(command, '^(\S*/)?((node|python[0-9.]*) (-m |\S*/))?(npm|pnpm|yarn|bun|pip[0-9.]*|uv|poetry|gem|bundle|cargo|composer)(-cli)?(\.c?js)? (pip )?(install|ci|i|add|update|upgrade|sync|rebuild)( |$)')
                    OR regexp_like(command, '^\S+ (-c )?(\S+ )?\S*((pre|post)install\S*|setup\.py)( |$)'), false) AS is_install
    FROM traffic WHERE kind = 'exec' AND actor IN (SELECT actor FROM agent_starts)
),
-- Each process points to its parent's last execution before it. Only runs that install anything are followed.
links AS MATERIALIZED (
    SELECT child.process_seq AS child_seq, latest(parent.process_seq, parent.process_time) AS parent_seq
    FROM processes AS child JOIN processes AS parent ON parent.owner = child.owner AND parent.process_id = child.parent_id
    WHERE parent.process_time <= child.process_time AND child.owner IN (SELECT owner FROM processes WHERE is_install)
    GROUP BY 1
),
ancestors AS (
    SELECT agent_starts.*, unnest([a.parent_seq, b.parent_seq, c.parent_seq, d.parent_seq, e.parent_seq]) AS ancestor
    FROM agent_starts JOIN links AS a ON a.child_seq = seq
    LEFT JOIN links AS b ON b.child_seq = a.parent_seq LEFT JOIN links AS c ON c.child_seq = b.parent_seq
    LEFT JOIN links AS d ON d.child_seq = c.parent_seq LEFT JOIN links AS e ON e.child_seq = d.parent_seq
)
SELECT unnest([seq, process_seq]) AS seq, unnest([time, process_time]) AS time, actor, ancestors.run_id, task, 'from_install' AS signal, agent,
       command AS install, agent AS _traits,
       concat('In ', actor, ', an install (', left(command, 80), ') started the agent ', agent, CASE WHEN is_unchecked THEN ' with its permission checks off' END, '.') AS summary
FROM ancestors JOIN processes ON process_seq = ancestor AND is_install
LEFT JOIN declared_runs AS runs ON runs.run_id = ancestors.run_id
