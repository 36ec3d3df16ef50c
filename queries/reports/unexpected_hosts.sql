-- A host is unexpected if it was refused, or if it is new to a task that has had five runs.
WITH
host_contacts AS MATERIALIZED (
    SELECT coalesce(task, '') AS task, actor, coalesce(host, dst_ip) AS host, min(time) AS first_time,
           min(time) FILTER (WHERE is_covered) AS first_covered,
           count(*) FILTER (WHERE is_covered AND verdict IN ('denied', 'would_deny')) AS refusals
    FROM (
        SELECT task, actor, host, dst_ip, time, verdict, time >= $since AND time < $until AND seq >= $first_seq AS is_covered
        -- As in `flows`, a misdated request counts as no earlier than it was sealed.
        FROM (SELECT * REPLACE (CASE WHEN is_misdated(time, received) THEN greatest(time, received) ELSE time END AS time) FROM requests)
    )
    GROUP BY 1, 2, 3
),
sixth_runs AS (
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
