-- The actors that a finding in `tainting` names, or whose events it cites.
SELECT actor FROM tainting WHERE actor IS NOT NULL
UNION
SELECT traffic.actor FROM tainting JOIN traffic ON traffic.seq = tainting.seq
