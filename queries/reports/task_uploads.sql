-- For each task, the run that uploaded most, beside the task's runs before it. `covered` has the report's rows of `contacts`.
WITH
totals AS (
    SELECT actors.actor, task, person, vote, started, sum(bytes_out) AS bytes
    FROM counted_traffic JOIN actors ON actors.actor = counted_traffic.actor
    WHERE bytes_out IS NOT NULL AND task IS NOT NULL
    GROUP BY 1, 2, 3, 4, 5
),
compared AS MATERIALIZED (
    SELECT actor, task, bytes, baseline(bytes, vote, person, 6.0, 100000) OVER (PARTITION BY task ORDER BY started, actor) AS usual
    FROM totals
),
ranked AS (
    SELECT compared.*, count(*) OVER (PARTITION BY task) AS runs,
           row_number() OVER (PARTITION BY task ORDER BY bytes DESC, actor) AS place
    FROM compared
    JOIN (SELECT DISTINCT run_id FROM covered) AS active ON active.run_id = compared.actor
)
SELECT left(task, 200) AS task, runs, left(actor, 200) AS run_id, bytes AS bytes_out, usual['runs'] AS earlier_runs,
       CASE WHEN usual['runs'] >= 5 THEN CAST(usual['median'] AS BIGINT) END AS median,
       CASE WHEN usual['runs'] >= 5 THEN CAST(usual['p99'] AS BIGINT) END AS p99
FROM ranked
WHERE place = 1
ORDER BY bytes DESC, task
LIMIT 10
