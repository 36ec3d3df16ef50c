/*
about = "A domain that setup went to, and that neither an earlier setup nor the fleet at large had used. Setup is a script, so it has no reason to wander."
suspects = "SELECT actor FROM flows WHERE phase = 'setup'"
*/
WITH
contacted AS (
    SELECT visits.actor, registrable_domain(host) AS domain, min(host) AS host, min(first_time) AS time, earliest(first_seq, first_time) AS seq,
           bool_or(has_left(verdict)) AS has_left, max(earlier_runs) AS earlier_runs
    FROM actor_contacts AS contact JOIN visits ON visits.actor = contact.actor AND destination = host
    WHERE phase = 'setup' AND kind IN ('http', 'connection')
    GROUP BY 1, 2
),
compared AS MATERIALIZED (
    SELECT contacted.*, run_id, task, task_runs,
           baseline(earlier_runs, CASE WHEN task_runs < $min_task_runs OR approver IS NOT NULL THEN vote ELSE false END, NULL, NULL, NULL)
               OVER (PARTITION BY domain ORDER BY time, contacted.actor) AS usual
    FROM contacted JOIN actor_history AS history ON history.actor = contacted.actor
    LEFT JOIN (SELECT DISTINCT actor AS approver, registrable_domain(destination) AS approved FROM harmless WHERE rule = 'new_destination')
           ON approver = contacted.actor AND approved = domain
)
SELECT seq, time, 'setup' AS signal, actor, run_id, task, host, domain, has_left, CASE WHEN has_left THEN 'medium' ELSE 'low' END AS severity,
       domain AS _case, domain AS _traits,
       concat(actor, ' went to ', host, ' during setup. No setup is known to use ', domain, '.', CASE WHEN NOT has_left THEN ' It was denied.' END) AS summary
FROM compared
-- `first` is how many runs had been there when a setup first went, so repeating the visit does not make it familiar.
WHERE usual['runs'] = 0 AND usual['first'] < $familiar_runs AND task_runs >= $min_task_runs
  AND NOT EXISTS (SELECT 1 FROM new_sends WHERE new_sends.actor = compared.actor AND new_sends.domain = compared.domain)
