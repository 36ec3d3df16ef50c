/*
about = "Each host that the fleet has contacted in three hours or more."
materialize = true
of_whole_ledger = true
*/
SELECT host FROM (SELECT DISTINCT host, hour FROM host_hours) GROUP BY host HAVING count(*) >= 3
