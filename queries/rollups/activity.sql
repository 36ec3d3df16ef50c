/*
about = "What each source sent, by five minutes."
[columns]
slot = "The start of the five minutes."
last_seq = "The record of the last event."
*/
SELECT source, layer, node, kind, date_bin(INTERVAL '5 minutes', time) AS slot, is_misdated(time, received) AS misdated,
       min(time) AS first_time, max(time) AS last_time, latest(seq, time) AS last_seq, count(*) AS events, min(seq) AS min_seq, max(seq) AS max_seq
FROM events
GROUP BY 1, 2, 3, 4, 5, 6
