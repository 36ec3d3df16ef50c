/*
about = "Events summed by run, phase, layer, kind, destination, method and verdict."
by_run = true
[columns]
since = "When the first event started. A misdated event counts as no earlier than it was sealed."
until = "When the last event started, in the same way."
first_seq = "The record of the first event."
bytes_out = "Bytes sent, also where that was denied."
*/
SELECT run_id, client, slot,
       phase, layer, kind, host, dst_ip, dst_port, protocol, method, verdict, misdated, min(time) AS first_time, max(time) AS last_time,
       CASE WHEN misdated THEN greatest(min(time), min(received)) ELSE min(time) END AS since,
       CASE WHEN misdated THEN greatest(max(time), max(received)) ELSE max(time) END AS until,
       earliest(seq, time) AS first_seq, count(*) AS events, sum(bytes_out) AS bytes_out, sum(bytes_in) AS bytes_in
FROM (SELECT *, is_misdated(time, received) AS misdated FROM client_events)
-- No row spans two days, so that whole days can be selected exactly.
GROUP BY 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, date_bin(INTERVAL '1 day', time)
