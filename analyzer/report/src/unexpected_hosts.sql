-- A host is unexpected if it was refused, or if a task with five runs behind it had never asked for it.
WITH
visits AS MATERIALIZED (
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
established AS (
    SELECT task, started
    FROM (
        SELECT task, started, row_number() OVER (PARTITION BY task ORDER BY started, actor) AS place
        FROM (SELECT task, actor, min(first_time) AS started FROM visits GROUP BY 1, 2)
    )
    WHERE place = 6
),
judged AS (
    SELECT hosts.task, left(host, 253) AS host, refusals > 0 AS is_refused,
           coalesce(first_covered = first_time AND first_time >= started, false) AS is_new
    FROM (
        SELECT task, host, min(first_time) AS first_time, min(first_covered) AS first_covered, sum(refusals) AS refusals
        FROM visits GROUP BY 1, 2
    ) AS hosts
    LEFT JOIN established ON established.task = hosts.task
)
SELECT left(nullif(task, ''), 200) AS task, count(*) AS hosts,
       count(*) FILTER (WHERE is_new) AS new, count(*) FILTER (WHERE is_refused) AS refused,
       array_slice(array_agg(host ORDER BY is_refused DESC, host), 1, 5) AS examples
FROM judged
WHERE is_new OR is_refused
GROUP BY judged.task
ORDER BY hosts DESC, 1
LIMIT 10
