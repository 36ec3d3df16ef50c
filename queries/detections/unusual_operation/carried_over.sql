/*
about = "A read of files from another repository of the same owner, which is new to the task, and then a write to a different one. That is how private files reach a public repository."
*/
WITH
read AS (
    SELECT reads.actor, run_id, task, task_runs, vote, host, found['target'] AS source, min(time) AS time, earliest(seq, time) AS seq
    FROM (
        SELECT actor, seq, time, host, operation(method, host, path) AS found FROM actor_files
        WHERE method = 'GET' AND (path LIKE '%/contents/%' OR path LIKE '%/repository/files/%') AND has_left
    ) AS reads
    JOIN actor_history AS history ON history.actor = reads.actor
    WHERE found['target'] <> own_repo AND split_part(found['target'], '/', 1) = split_part(own_repo, '/', 1)
    GROUP BY 1, 2, 3, 4, 5, 6, 7
),
compared AS MATERIALIZED (
    SELECT read.*, baseline(0, CASE WHEN task_runs < $min_task_runs OR approver IS NOT NULL THEN vote ELSE false END, NULL, NULL, NULL)
                       OVER (PARTITION BY task, source ORDER BY time, actor) AS usual
    FROM read LEFT JOIN (SELECT DISTINCT actor AS approver, parameter AS approved FROM harmless WHERE rule = 'unusual_operation')
                     ON approver = actor AND approved = source
),
new_reads AS MATERIALIZED (SELECT * FROM compared WHERE usual['runs'] = 0 AND task_runs >= $min_task_runs),
carried AS (
    SELECT new_reads.*, write_seq, write_time, target
    FROM new_reads JOIN (
        SELECT actor AS writer, seq AS write_seq, time AS write_time, operation(method, host, path)['target'] AS target FROM traffic
        WHERE actor IN (SELECT actor FROM new_reads) AND method IN ('POST', 'PUT') AND has_left(verdict)
          AND regexp_like(path, '/(contents|repository/files)/|/(pulls|merge_requests|blobs|commits)$')
    ) ON writer = actor
    WHERE target <> source AND to_unixtime(write_time) - to_unixtime(time) BETWEEN 0 AND $carry_seconds
)
SELECT unnest([seq, write_seq]) AS seq, unnest([time, write_time]) AS time, actor, run_id, task, host, 'carried_over' AS signal, source AS parameter,
       target, 'files from another repository' AS cause, [source, target] AS _traits,
       concat(actor, ' read files of ', source, ' and then wrote to ', target, '. No run', ' of the task ' || task, ' is known to read that repository.') AS summary
FROM carried
