-- The actors with selected requests, numbered in the order in which they started, and whether a finding in `tainting` names them or cites their events.
WITH
tainted_actors AS MATERIALIZED (
    SELECT actor FROM tainting WHERE actor IS NOT NULL
    UNION
    SELECT traffic.actor FROM tainting JOIN traffic ON traffic.seq = tainting.seq
)
SELECT active.actor, started, ended, misdated, tainted_actors.actor IS NOT NULL AS tainted,
       row_number() OVER (ORDER BY started, active.actor) AS number
FROM tainted_actors
RIGHT JOIN (
    SELECT actor, misdated, min(first_time) AS started, max(last_time) AS ended, bool_and(misdated) OVER () AS all_misdated
    FROM request_contacts
    WHERE $any_task OR task = $task
    GROUP BY 1, 2
) AS active ON active.actor = tainted_actors.actor
-- Misdated requests are learned from only if there are no others.
WHERE misdated = all_misdated
