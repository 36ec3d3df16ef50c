/*
about = "When each run had events, and each client that has no run."
by_run = true
[columns]
since = "When the first event started. A misdated event counts as no earlier than it was sealed."
until = "When the last event ended, in the same way."
open_until = "A day after the last connection that was reported with no end from an `unbound_address`. Until then it can claim a proxy's rows."
has_unbound_address = "Whether any event has `unbound_address`."
*/
SELECT run_id, client, slot,
       misdated, min(time) AS first_time, max(time) AS last_time,
       min(CASE WHEN misdated THEN greatest(time, received) ELSE time END) AS since,
       max(CASE WHEN misdated THEN greatest(time, received) WHEN NOT is_misdated(end_time, received) THEN greatest(time, end_time) ELSE time END) AS until,
       max(CASE WHEN unbound_address AND layer = 'ebpf' AND end_time IS NULL AND NOT misdated THEN time + INTERVAL '1 day' END) AS open_until,
       count(unbound_address) > 0 AS has_unbound_address, count(*) AS events, min(seq) AS min_seq, max(seq) AS max_seq
FROM (SELECT *, is_misdated(time, received) AS misdated FROM client_events)
GROUP BY 1, 2, 3, 4
