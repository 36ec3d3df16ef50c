/*
about = "Traffic that the policy allowed and that left, summed by rule, run and host, over the time that can be judged: the 30 days up to the newest event, and since the last gap at the proxy."
materialize = true
[columns]
window_start = "When the time that can be judged starts."
window_end = "The newest event."
rule_id = "The rule that allowed it. NULL for traffic that no rule allowed."
writes = "Whether any request had a method other than GET, HEAD and OPTIONS, or hid its method."
first_time = "When the first request started."
last_time = "When the last request started."
first_seq = "The first request's `seq`."
*/
WITH span AS (
    SELECT greatest(max(time) - INTERVAL '30 days', min(time),
                    max(coalesce(end_time, time)) FILTER (WHERE kind = 'gap' AND coalesce(layer, 'proxy') = 'proxy')) AS window_start,
           max(time) AS window_end
    FROM events
)
SELECT window_start, window_end, task, run_id, phase, host,
       CASE WHEN allowed AND verdict IS DISTINCT FROM 'denied' THEN rule_id END AS rule_id,
       bool_or(coalesce(method, '') NOT IN ('GET', 'HEAD', 'OPTIONS')) AS writes,
       min(time) AS first_time, max(time) AS last_time, earliest(seq, time) AS first_seq
FROM span JOIN decisions ON time >= window_start
WHERE version IS NOT NULL
GROUP BY 1, 2, 3, 4, 5, 6, 7
