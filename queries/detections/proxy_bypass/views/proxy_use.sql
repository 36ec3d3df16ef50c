/*
about = "Each of `sensed_actors`, with what the proxy logged for it, whether that log was being collected, and whether its task and its node's other actors use the proxy."
materialize = true
*/
WITH
collected AS MATERIALIZED (
    SELECT date_bin(INTERVAL '15 minutes', slot) AS slot, bool_or(kind = 'gap') AS has_gap
    FROM activity WHERE layer = 'proxy' OR (layer IS NULL AND kind = 'gap') GROUP BY 1
),
covered AS (
    SELECT slot + shift AS slot FROM collected CROSS JOIN (VALUES (INTERVAL '-15 minutes'), (INTERVAL '0 minutes'), (INTERVAL '15 minutes')) AS shifts(shift)
    GROUP BY 1 HAVING NOT bool_or(has_gap)
),
-- An actor that uses the fleet's proxy says so an hour before it starts. Each actor asks when it ends.
claims AS (
    SELECT own.*, started - INTERVAL '1 hour' AS time, false AS asks
    FROM sensed_actors AS own JOIN actor_spans ON actor_spans.actor = own.actor JOIN logged ON logged.actor = own.actor
    LEFT ANTI JOIN own_proxies ON own_proxies.actor = own.actor
    UNION ALL
    SELECT own.*, ended, true FROM sensed_actors AS own JOIN actor_spans ON actor_spans.actor = own.actor
),
counted AS MATERIALIZED (
    SELECT *, baseline(0, NOT asks, NULL, NULL, NULL) OVER (PARTITION BY task ORDER BY time, actor) AS of_task,
           baseline(0, NOT asks, NULL, NULL, NULL) OVER (PARTITION BY node, date_trunc('day', first_time) ORDER BY time, actor) AS neighbours
    FROM claims
)
SELECT counted.actor, task, is_over, logged.* EXCLUDE (actor, first_time), at_start.slot IS NOT NULL AND at_end.slot IS NOT NULL AS is_covered,
       task IS NOT NULL AND of_task['runs'] > 0 AS task_uses_proxy, neighbours['runs'] > 0 AS neighbours_use_proxy
FROM counted
LEFT JOIN logged ON logged.actor = counted.actor
LEFT JOIN covered AS at_start ON at_start.slot = date_bin(INTERVAL '15 minutes', counted.first_time)
LEFT JOIN covered AS at_end ON at_end.slot = date_bin(INTERVAL '15 minutes', counted.last_time)
WHERE asks
