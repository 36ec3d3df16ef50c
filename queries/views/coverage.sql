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
       date_bin(INTERVAL '1 hour', slot) AS hour,
       sum(events) AS events,
       sum(CASE WHEN kind = 'unparsed' THEN events ELSE 0 END) AS unparsed,
       sum(CASE WHEN kind = 'gap' THEN events ELSE 0 END) AS gaps,
       CAST(sum(with_run) AS DOUBLE) / sum(events) AS run_share,
       CAST(sum(with_query) FILTER (WHERE kind = 'http') AS DOUBLE) / sum(events) FILTER (WHERE kind = 'http') AS query_share,
       CAST(sum(with_upload_size) FILTER (WHERE is_transfer) AS DOUBLE) / sum(events) FILTER (WHERE is_transfer) AS upload_share,
       sum(wrong_times) AS misdated
FROM (SELECT *, kind IN ('http', 'connection', 'counter') AS is_transfer FROM activity)
GROUP BY 1, 2
