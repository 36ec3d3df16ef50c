-- A host is unexpected if it was refused, or if it is new to a task that has had five runs.
-- Here `contacts` has all of history, and then the report's rows again, which have `is_covered`.
WITH
host_contacts AS (
    SELECT coalesce(task, '') AS task, actor, coalesce(host, dst_ip) AS host, since AS first_time,
           CASE WHEN is_covered THEN since END AS first_covered,
           CASE WHEN is_covered AND verdict IN ('denied', 'would_deny') THEN events ELSE 0 END AS refusals
    FROM request_contacts
),
sixth_runs AS MATERIALIZED (
    SELECT task, started
    FROM (
        SELECT task, started, row_number() OVER (PARTITION BY task ORDER BY started, actor) AS place
        FROM (SELECT task, actor, min(first_time) AS started FROM host_contacts GROUP BY 1, 2)
    )
    WHERE place = 6
),
classified_hosts AS (
    SELECT hosts.task, left(host, 253) AS host, refusals > 0 AS is_refused,
           coalesce(first_covered = first_time AND first_time >= started, false) AS is_new
    FROM (
        SELECT task, host, min(first_time) AS first_time, min(first_covered) AS first_covered, sum(refusals) AS refusals
        FROM host_contacts GROUP BY 1, 2
    ) AS hosts
    LEFT JOIN sixth_runs ON sixth_runs.task = hosts.task
)
SELECT left(nullif(task, ''), 200) AS task, count(*) AS hosts,
       count(*) FILTER (WHERE is_new) AS new, count(*) FILTER (WHERE is_refused) AS refused,
       array_slice(array_agg(host ORDER BY is_refused DESC, host), 1, 5) AS examples
FROM classified_hosts
WHERE is_new OR is_refused
GROUP BY classified_hosts.task
ORDER BY hosts DESC, 1
LIMIT 10
