/*
about = "A write to a target that is not the run's repository, and that the task, or for another owner's the fleet, has not written to."
*/
WITH
owned AS (
    SELECT *, ltrim(split_part(target, '/', 1), '@') AS owner,
           -- A person's fork counts as another repository of the run's owner.
           CASE WHEN starts_with(target, lower(person) || '/') THEN lower(person) ELSE split_part(own_repo, '/', 1) END AS own_owner
    FROM actor_writes
    WHERE target IS NOT NULL AND NOT coalesce(target_kind <> 'bucket' AND (target = own_repo OR ends_with(own_repo, '/' || target)), false)
),
-- Another repository of the same owner is usual only for the tasks that write to it. Any other owner is usual for the whole fleet, or for none.
written AS (
    SELECT actor, run_id, task, task_runs, vote, is_new_task, is_learning, target_kind, coalesce(owner = own_owner, false) AS is_sibling,
           concat(target_kind, ' ', CASE WHEN owner = own_owner THEN target ELSE owner END) AS parameter,
           min(first_time) AS time, earliest(first_seq, first_time) AS seq, min(host) AS host, min(target) AS target,
           first_value(operation ORDER BY first_time, first_seq) AS operation, sum(bytes_out) AS bytes_out,
           bool_or(in_setup) AS in_setup, bool_or(has_left) AS has_left, min(read_before) AS read_before
    FROM owned WHERE target_kind = 'repository' OR NOT coalesce(owner = own_owner AND target_kind <> 'bucket', false)
    GROUP BY 1, 2, 3, 4, 5, 6, 7, 8, 9, 10
),
compared AS MATERIALIZED (
    SELECT written.*, is_learning OR (is_sibling AND is_new_task) AS is_taken_as_usual,
           baseline(0, CASE WHEN is_learning OR (is_sibling AND is_new_task) OR approver IS NOT NULL THEN vote ELSE false END, NULL, NULL, NULL)
               OVER (PARTITION BY parameter, CASE WHEN is_sibling THEN coalesce(task, '') END ORDER BY time, actor) AS usual,
           baseline(task_runs, false, NULL, NULL, NULL) OVER (PARTITION BY parameter, task ORDER BY time, actor) AS task_age
    FROM written LEFT JOIN (SELECT DISTINCT actor AS approver, parameter AS approved FROM harmless WHERE rule = 'unusual_operation')
                        ON approver = actor AND approved = parameter
)
SELECT seq, time, actor, run_id, task, host, 'foreign_target' AS signal, parameter, target, operation, bytes_out, read_before, has_left,
       concat(CASE WHEN is_sibling THEN 'a write to another ' ELSE 'a write to a stranger''s ' END, target_kind) AS cause, target AS _traits, bytes_out AS _size,
       CASE WHEN task_age['first'] < $min_task_runs AND (is_sibling OR target_kind = 'bucket') THEN 'the new task ' || task END AS _case,
       CASE WHEN NOT is_sibling AND (in_setup OR read_before IS NOT NULL) THEN 'high' ELSE 'medium' END AS severity,
       concat(actor, ' read credentials (' || read_before || ') and then', ' asked to write to the ', target_kind, ' ', target, ' at ', host,
              ', which is not its own. No run', CASE WHEN is_sibling THEN ' of the task ' || task END, ' is known to write there.',
              CASE WHEN NOT has_left THEN ' It was denied.' END) AS summary
FROM compared WHERE usual['runs'] = 0 AND NOT is_taken_as_usual
  -- Creating the repository is a finding of its own.
  AND NOT (is_sibling AND EXISTS (SELECT 1 FROM writes WHERE writes.actor = compared.actor AND writes.operation = 'create a repository'))
