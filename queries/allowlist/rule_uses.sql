SELECT rule_id, count(*) AS requests, count(DISTINCT actor) AS runs, count(DISTINCT host) AS hosts,
       array_sort(array_agg(DISTINCT coalesce(method, 'hidden'))) AS methods,
       coalesce(max(time) FILTER (WHERE NOT is_misdated(time, received)), max(time)) AS last_use
FROM decisions
WHERE time >= $since AND time < $until AND ($any_task OR task = $task)
  AND allowed AND rule_id IS NOT NULL AND has_left(verdict)
GROUP BY 1
