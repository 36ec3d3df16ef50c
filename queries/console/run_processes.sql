SELECT process, pid, max(parent_pid) AS parent_pid, min(time) AS started, count(*) OVER () AS total,
       max(CASE WHEN kind = 'exec' THEN command END) AS command,
       count(*) FILTER (WHERE kind = 'connection') AS connections, count(*) FILTER (WHERE kind = 'http') AS requests
FROM timeline WHERE process IS NOT NULL GROUP BY 1, 2 ORDER BY started, pid
