-- The hosts whose paths name repositories: those that `operations` names, and those where a request matched one of its patterns.
SELECT split_part(url, '/', 1) AS code_host FROM operations WHERE url LIKE '%{repository:%' AND url NOT LIKE '*%'
UNION
SELECT host FROM (
    SELECT host, operation(method, host, path) AS found
    FROM (
        SELECT DISTINCT host, method, path
        FROM declared_runs AS runs RIGHT JOIN write_requests AS writes ON runs.run_id = writes.run_id
        WHERE last_time >= $since AND first_time < $until AND ($any_task OR task = $task)
    )
)
WHERE found['target_kind'] = 'repository'
