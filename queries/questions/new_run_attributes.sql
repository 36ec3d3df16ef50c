-- The people, tasks and repositories whose first run started in the period.
SELECT kind, name, min(started) AS first_seen
FROM (SELECT unnest(['person', 'task', 'repository']) AS kind, unnest([person, task, repo]) AS name, started FROM declared_runs)
WHERE name IS NOT NULL
GROUP BY 1, 2
HAVING min(started) >= $since AND min(started) < $until
ORDER BY first_seen, 1, 2
