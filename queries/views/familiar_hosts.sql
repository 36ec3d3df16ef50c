/*
about = "Each host that the fleet has contacted in three hours or more."
materialize = true
of_whole_ledger = true
columns.familiar_since = "When it was first contacted in a third hour."
*/
SELECT host, familiar_since
FROM (SELECT host, hour, min(first_time) AS familiar_since FROM host_hours GROUP BY 1, 2)
QUALIFY row_number() OVER (PARTITION BY host ORDER BY hour) = 3
