/*
about = "Traffic that has no run, by client, to find bindings that are missing or in conflict."
*/
SELECT source, node, coalesce(src_ip, src_host, container, tap) AS client, attributed_by, claimed_run_id,
       count(*) AS events, min(time) AS first_time, max(time) AS last_time
FROM attributed_events
WHERE run_id IS NULL AND kind NOT IN ('unparsed', 'gap')
GROUP BY 1, 2, 3, 4, 5
ORDER BY events DESC, 1, 3
