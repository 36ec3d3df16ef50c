/*
about = "For each actor, how many hosts that nobody had contacted the earlier runs of its task went to."
materialize = true
*/
SELECT history.*, baseline(coalesce(new_hosts, 0), vote, NULL, NULL, NULL) OVER (PARTITION BY task ORDER BY started, history.actor) AS novelty
FROM (SELECT actor AS visitor, count(*) AS new_hosts FROM visits WHERE earlier_runs = 0 GROUP BY 1)
RIGHT JOIN actor_history AS history ON history.actor = visitor
