-- The sources that sent events in only one of the period and the one before it, which starts at `$before`.
SELECT source, max(last_time) < $since AS has_stopped, max(last_time) AS last_event
FROM activity
WHERE source IS NOT NULL AND kind NOT IN ('gap', 'unparsed') AND last_time >= $before AND first_time < $until
GROUP BY 1
HAVING max(last_time) < $since OR min(first_time) >= $since
ORDER BY 2 DESC, 1
