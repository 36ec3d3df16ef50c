/*
about = "A piped script that is not usual. It is `high` from a drop site or a bare address, or if it was decoded on the way."
suspects = "SELECT actor FROM actor_contacts WHERE kind IN ('tool_call', 'exec')"
*/
WITH compared AS MATERIALIZED (
    SELECT used.*, task, in_setup AND task_runs < $min_task_runs AND fleet_days < $learning_days AS is_learning,
           baseline(fleet_days, CASE WHEN (in_setup AND task_runs < $min_task_runs AND fleet_days < $learning_days) OR approver IS NOT NULL THEN vote ELSE false END, NULL, NULL, NULL)
               OVER (PARTITION BY script ORDER BY first_time, runner) AS usual
    FROM (
        SELECT actor AS runner, concat(host, path) AS script, min(time) AS first_time, bool_and(coalesce(phase = 'setup', false)) AS in_setup
        FROM piped_scripts GROUP BY 1, 2
    ) AS used
    JOIN actor_history ON actor = runner
    LEFT JOIN (SELECT DISTINCT actor AS approver, concat(destination, parameter) AS approved FROM harmless WHERE rule = 'piped_script')
           ON approver = runner AND approved = script
)
SELECT seq, time, actor, run_id, task, host, 'piped' AS signal, path AS parameter, program, has_left(verdict) AS has_left, script AS _traits,
       CASE WHEN usual['first'] < $learning_days THEN 'the first piped scripts' END AS _case,
       CASE WHEN has_left(verdict) AND (is_decoded OR parse_ip(host) IS NOT NULL OR drop_site(host, path)['url'] IS NOT NULL) THEN 'high'
            WHEN is_learning THEN 'low' ELSE 'medium' END AS severity,
       concat(actor, ' piped ', script, ' to ', program, CASE WHEN is_decoded THEN ', decoding it on the way' END,
              CASE WHEN in_setup THEN ', during setup' END, '.', CASE WHEN NOT has_left(verdict) THEN ' It was refused.' END) AS summary
FROM piped_scripts JOIN compared ON runner = actor AND script = concat(host, path)
WHERE usual['runs'] = 0
