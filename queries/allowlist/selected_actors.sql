-- The actors with selected requests, and whether a finding in `tainting` names them or cites their events.
WITH
tainted_actors AS MATERIALIZED (
    SELECT actor FROM tainting WHERE actor IS NOT NULL
    UNION
    SELECT traffic.actor FROM tainting JOIN traffic ON traffic.seq = tainting.seq
)
SELECT active.actor, started, misdated, tainted_actors.actor IS NOT NULL AS tainted
FROM tainted_actors
RIGHT JOIN (
    SELECT actor, misdated, min(time) AS started, bool_and(misdated) OVER () AS all_misdated
    FROM (SELECT *, is_misdated(time, received) AS misdated FROM requests)
    WHERE time >= $since AND time < $until AND ($any_task OR task = $task)
    GROUP BY 1, 2
) AS active ON active.actor = tainted_actors.actor
-- Misdated requests are learned from only if there are no others.
WHERE misdated = all_misdated
