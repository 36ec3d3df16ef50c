/*
about = "The proxy that `run exec --inspect` gave a run, on a loopback port that the kernel chose. That says nothing of other runs."
materialize = true
*/
SELECT run_id AS actor, regexp_match(extra, '"recording_proxy":"([^"]+)"')[1] AS endpoint
FROM declared_runs
WHERE extra LIKE '%"recording_proxy":%'
