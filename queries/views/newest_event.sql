/*
about = "One row: when the ledger's newest event started."
materialize = true
of_whole_ledger = true
columns.time = "Misdated events count only if all are."
*/
SELECT coalesce(max(last_time) FILTER (WHERE NOT misdated), max(last_time)) AS time FROM activity
