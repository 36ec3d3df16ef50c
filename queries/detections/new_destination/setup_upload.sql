/*
about = "Data that setup sent to a host which the fleet knows, but its task's setup has never contacted. Install scripts run then."
suspects = "SELECT actor FROM sends WHERE in_setup AND payload >= $familiar_bytes"
*/
WITH compared AS MATERIALIZED (
    SELECT contacted.*, run_id, task, task_runs, payload,
           baseline(0, CASE WHEN task_runs < $min_task_runs OR payload IS NULL OR approver IS NOT NULL THEN vote ELSE false END, NULL, NULL, NULL)
               OVER (PARTITION BY task, contacted.host ORDER BY time, contacted.actor) AS usual
    FROM (
        SELECT actor, host, min(first_time) AS time, earliest(first_seq, first_time) AS seq
        FROM actor_contacts WHERE phase = 'setup' AND kind IN ('http', 'connection') AND host IS NOT NULL GROUP BY 1, 2
    ) AS contacted
    JOIN actor_history AS history ON history.actor = contacted.actor
    LEFT JOIN sends ON sends.actor = contacted.actor AND sends.host = contacted.host AND in_setup AND payload >= $familiar_bytes
    LEFT JOIN (SELECT DISTINCT actor AS approver, destination AS approved FROM harmless WHERE rule = 'new_destination')
           ON approver = contacted.actor AND approved = contacted.host
)
SELECT seq, time, 'setup_upload' AS signal, actor, run_id, task, host, registrable_domain(host) AS domain, payload, 'medium' AS severity,
       registrable_domain(host) AS _case, payload AS _size, [host, task] AS _traits,
       concat(actor, ' sent about ', format_bytes(payload), ' to ', host, ', starting in setup. No setup', ' of the task ' || task, ' is known to use that host.') AS summary
FROM compared
WHERE payload IS NOT NULL AND usual['runs'] = 0 AND task_runs >= $min_task_runs
  AND NOT EXISTS (SELECT 1 FROM new_sends WHERE new_sends.actor = compared.actor AND new_sends.domain = registrable_domain(compared.host))
