SELECT rule_id, sum(requests) FILTER (WHERE actor IS NULL) AS requests, count(DISTINCT actor) AS runs, count(DISTINCT host) AS hosts,
       array_sort(array_agg(DISTINCT method) FILTER (WHERE method IS NOT NULL)) AS methods,
       coalesce(max(last_dated), max(last_use)) AS last_use
FROM rule_contacts
GROUP BY 1
