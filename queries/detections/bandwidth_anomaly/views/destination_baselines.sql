/*
about = "`uploads`, each beside what its task's earlier runs sent to the same destination. It `is_regular` if most of them sent there. Most rows of `uploads` only read, and are left out."
materialize = true
*/
WITH
-- Once a task is established, a large upload to a new destination is reported. So it cannot make that destination usual.
counted AS MATERIALIZED (
    SELECT *, baseline(CASE WHEN task_runs >= $peers THEN to_unixtime(started) ELSE 0 END, vote_while_new, person, NULL, NULL)
                  OVER (PARTITION BY peer_group, layer, phase, destination ORDER BY started, actor) AS users
    FROM (
        SELECT *, coalesce(vote, CASE WHEN task_runs >= $established_runs AND bytes >= $min_bytes * least($container_factor, 1) THEN false END) AS vote_while_new
        FROM uploads WHERE NOT only_reads
    )
)
SELECT actor, layer, is_best_layer, phase, destination, peer_group, person, started, bytes, payload, vote, is_usual, is_harmless,
       users['earlier'] > $regular_share * task_runs AS is_regular,
       users['first'] > 0 AND to_unixtime(started) < users['first'] + $newcomer_days * 86400 AS is_newcomer,
       baseline(bytes, CASE WHEN is_usual THEN vote ELSE vote_while_new END, person, $factor, $outlier_bytes, $steady_factor, $z)
           OVER (PARTITION BY peer_group, layer, phase, destination ORDER BY started, actor) AS own
FROM (SELECT *, users['runs'] >= $usual_runs AND users['people'] >= $usual_people AS is_usual FROM counted)
