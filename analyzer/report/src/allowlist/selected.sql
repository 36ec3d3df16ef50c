WITH
suspects AS MATERIALIZED (
    SELECT actor FROM accused WHERE actor IS NOT NULL
    UNION
    SELECT traffic.actor FROM accused JOIN traffic ON traffic.seq = accused.seq
)
SELECT seen.actor, started, misdated, suspects.actor IS NOT NULL AS tainted
FROM suspects
RIGHT JOIN (
    SELECT actor, misdated, min(time) AS started, bool_and(misdated) OVER () AS all_misdated
    FROM (SELECT *, is_misdated(time, received) AS misdated FROM requests)
    WHERE time >= $since AND time < $until AND ($any_task OR task = $task)
    GROUP BY 1, 2
) AS seen ON seen.actor = suspects.actor
-- Misdated requests are learned from only if there are no others.
WHERE misdated = all_misdated
