-- For each allow rule, a row for each actor that used it, and one for each host and method.
SELECT rule_id, actor, host, method, sum(events) AS requests, max(last_time) FILTER (WHERE NOT misdated) AS last_dated, max(last_time) AS last_use
FROM (SELECT rule_id, actor, host, coalesce(method, 'hidden') AS method, events, last_time, misdated FROM decided WHERE allowed AND has_left(verdict))
WHERE rule_id IS NOT NULL
GROUP BY GROUPING SETS ((rule_id, actor), (rule_id, host, method))
