/*
about = "Where no commands are recorded: a shell script that no run had fetched, from outside the run's own organisation."
suspects = "SELECT actor FROM actor_history WHERE NOT browsing EXCEPT SELECT actor FROM actor_contacts WHERE kind IN ('tool_call', 'exec')"
*/
WITH
fetched AS (
    SELECT actor, host, path, concat(host, path) AS script, min(time) AS time, earliest(seq, time) AS seq, bool_or(has_left) AS has_left
    FROM actor_files WHERE ends_with(path, '.sh') OR ends_with(path, '.ps1')
    GROUP BY 1, 2, 3
),
compared AS MATERIALIZED (
    SELECT fetched.*, run_id, task, fleet_days,
           baseline(0, CASE WHEN fleet_days < $learning_days OR approver IS NOT NULL THEN vote ELSE false END, NULL, NULL, NULL)
               OVER (PARTITION BY script ORDER BY time, fetched.actor) AS usual
    FROM fetched JOIN actor_history AS history ON history.actor = fetched.actor
    LEFT JOIN (SELECT DISTINCT actor AS approver, concat(destination, parameter) AS approved FROM harmless WHERE rule = 'piped_script')
           ON approver = fetched.actor AND approved = script
    WHERE NOT browsing AND NOT is_private_ip(host)
      AND NOT coalesce(split_part(lower(path), '/', 2) = split_part(own_repo, '/', 1) AND host IN ('raw.githubusercontent.com', 'github.com', 'gitlab.com'), false)
      AND NOT EXISTS (SELECT 1 FROM actor_contacts AS command WHERE command.actor = fetched.actor AND kind IN ('tool_call', 'exec'))
)
SELECT seq, time, actor, run_id, task, host, 'fetched' AS signal, path AS parameter, has_left, CASE WHEN has_left THEN 'medium' ELSE 'low' END AS severity,
       concat(actor, ' fetched the script ', script, ', which no run is known to use. Its commands are not recorded, so it may have run it.') AS summary
FROM compared WHERE usual['runs'] = 0 AND fleet_days >= $learning_days
