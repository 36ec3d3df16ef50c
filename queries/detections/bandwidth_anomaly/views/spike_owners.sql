/*
about = "`upload_spikes`, with whether each stayed with its owner: in the run's repository, or in a bucket that its host names and its task uses."
*/
SELECT upload_spikes.*, coalesce(pushed >= $own_share * bytes, false) AS is_own_push,
       is_usual AND coalesce(operation('PUT', destination, '/')['target_kind'] = 'bucket', false) AS is_own_bucket
FROM upload_spikes
LEFT JOIN (
    SELECT writes.actor AS pusher, host AS pushed_to, sum(bytes_out) AS pushed
    FROM writes JOIN actor_history AS history ON history.actor = writes.actor
    WHERE operation = 'push' AND target = own_repo GROUP BY 1, 2
) ON pusher = actor AND pushed_to = destination
