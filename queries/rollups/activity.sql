/*
about = "What each source sent, by five minutes."
[columns]
slot = "The start of the five minutes."
received = "For misdated events, when they were sealed. Otherwise NULL."
last_seq = "The record of the last event."
denied = "How many were denied."
bytes_out = "Bytes that left: denied traffic is not counted. NULL if no size is known."
tunnels = "How many have the method CONNECT."
with_run = "How many have a run in `events`."
with_query = "How many have a visible query."
stripped = "How many have a path, and a query that was withheld."
with_upload_size = "How many have `bytes_out`."
with_headers = "How many come from a source that reads headers and bodies."
masked = "In how many something was masked."
wrong_times = "How many start or end at a time that cannot be right."
first_wrong_time = "The earliest such time."
last_wrong_time = "The latest such time."
process_until = "When the last request or connection that names its process ended. NULL if none does."
*/
SELECT source, layer, node, kind, date_bin(INTERVAL '5 minutes', time) AS slot, misdated, CASE WHEN misdated THEN received END AS received,
       min(time) AS first_time, max(time) AS last_time, latest(seq, time) AS last_seq, count(*) AS events, min(seq) AS min_seq, max(seq) AS max_seq,
       count(*) FILTER (WHERE verdict = 'denied') AS denied, sum(bytes_out) FILTER (WHERE has_left(verdict)) AS bytes_out,
       count(*) FILTER (WHERE method = 'CONNECT') AS tunnels,
       count(run_id) AS with_run, count(query) AS with_query, count(path) FILTER (WHERE query IS NULL) AS stripped,
       count(bytes_out) AS with_upload_size,
       count(*) FILTER (WHERE auth_fingerprint IS NOT NULL OR from_reply IS NOT NULL) AS with_headers,
       count(*) FILTER (WHERE array_length(secrets) > 0) AS masked,
       count(wrong_time) AS wrong_times, min(wrong_time) AS first_wrong_time, max(wrong_time) AS last_wrong_time,
       max(CASE WHEN process IS NOT NULL AND kind IN ('http', 'connection', 'counter') THEN greatest(time, end_time) END) AS process_until
FROM (
    SELECT *, CASE WHEN misdated THEN time WHEN is_misdated(end_time, received) THEN end_time END AS wrong_time
    FROM (SELECT *, is_misdated(time, received) AS misdated FROM events)
)
GROUP BY 1, 2, 3, 4, 5, 6, 7
