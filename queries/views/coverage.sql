/*
about = "How much each source could see, by the hour."
[columns]
hour = "The start of the hour."
events = "How many events it gave, of every kind."
unparsed = "How many lines could not be read."
gaps = "How many times it reported loss."
run_share = "The share of events that have a run, from 0 to 1."
query_share = "The share of HTTP events whose query was visible. NULL if there were none."
upload_share = "The share of requests, connections and counters whose upload size is known."
misdated = "How many events start or end at a time that cannot be right. See `is_misdated`."
*/
SELECT source,
       date_bin(INTERVAL '1 hour', time) AS hour,
       count(*) AS events,
       count(*) FILTER (WHERE kind = 'unparsed') AS unparsed,
       count(*) FILTER (WHERE kind = 'gap') AS gaps,
       avg(CAST(run_id IS NOT NULL AS INT)) AS run_share,
       avg(CAST(query IS NOT NULL AS INT)) FILTER (WHERE kind = 'http') AS query_share,
       avg(CAST(bytes_out IS NOT NULL AS INT)) FILTER (WHERE kind IN ('http', 'connection', 'counter')) AS upload_share,
       count(*) FILTER (WHERE is_misdated(time, received) OR is_misdated(end_time, received)) AS misdated
FROM events
GROUP BY 1, 2
