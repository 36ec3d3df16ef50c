/*
about = "Each registrable domain that the fleet has contacted, and since when."
materialize = true
of_whole_ledger = true
[columns]
domain = "The registrable domain."
first_time = "When it was first contacted."
familiar_since = "When it was first contacted in a third hour. NULL if it has not been."
*/
SELECT domain, min(first_time) AS first_time, min(first_time) FILTER (WHERE number = 3) AS familiar_since
FROM (
    SELECT *, row_number() OVER (PARTITION BY domain ORDER BY hour) AS number
    FROM (SELECT registrable_domain(host) AS domain, hour, min(first_time) AS first_time FROM host_hours GROUP BY 1, 2)
)
GROUP BY 1
