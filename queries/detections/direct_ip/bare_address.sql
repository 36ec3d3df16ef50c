/*
about = "A request or a connection to an address that no name explains."
suspects = "SELECT actor FROM bare_addresses"
*/
WITH
approved AS (
    SELECT destination, parameter, max(size) AS usual_bytes FROM harmless WHERE rule = 'direct_ip'
    GROUP BY 1, 2 HAVING count(DISTINCT actor) >= $fixture_runs
),
-- Some sensors log addresses and never names. A missing name means something only where the run's other traffic has names.
actors_with_names AS (
    SELECT DISTINCT actor FROM flows
    WHERE actor IN (SELECT actor FROM bare_addresses) AND parse_ip(destination) IS NULL AND destination NOT LIKE '(%'
),
by_layer AS (
    SELECT seq, time, traffic.actor, run_id, destination AS host, dst_port, 'port ' || CAST(dst_port AS VARCHAR) AS parameter,
           process, verdict, earlier_runs + 1 AS runs_using_it, count(*) OVER same AS layer_attempts, sum(bytes_out) OVER same AS layer_bytes
    FROM bare_addresses
    JOIN traffic ON traffic.actor = bare_addresses.actor AND coalesce(traffic.host, traffic.dst_ip) = destination
    LEFT JOIN named_addresses AS named ON named.actor = traffic.actor AND named.dst_ip = destination
    LEFT JOIN actors_with_names ON actors_with_names.actor = traffic.actor
    WHERE kind = 'http'
       OR (kind = 'connection' AND coalesce(time < since, true) AND actors_with_names.actor IS NOT NULL AND coalesce(dst_port, 0) NOT IN (53, 123))
    WINDOW same AS (PARTITION BY traffic.actor, destination, layer)
),
-- Layers see the same connections, so each figure is that of the layer that saw most.
direct AS (
    SELECT * EXCLUDE (layer_attempts, layer_bytes), max(layer_attempts) OVER same AS attempts, max(layer_bytes) OVER same AS _size
    FROM by_layer
    WINDOW same AS (PARTITION BY actor, host)
)
SELECT direct.* EXCLUDE (verdict), task, CASE WHEN verdict = 'denied' THEN 'low' ELSE 'medium' END AS severity, direct.parameter AS _traits,
       concat(actor, ' went to the bare address ', host, ' ' || direct.parameter, ', from ' || process, ', in ', counted(attempts, 'attempt'), '. ',
              counted(runs_using_it - 1, 'earlier run'), ' used that address', CASE WHEN verdict = 'denied' THEN '. It was denied.' ELSE '.' END) AS summary
FROM direct
LEFT JOIN declared_runs AS runs ON runs.run_id = direct.run_id
LEFT JOIN approved ON approved.destination = host AND approved.parameter = direct.parameter
WHERE approved.destination IS NULL OR _size > $fixture_factor * coalesce(usual_bytes, 0)
