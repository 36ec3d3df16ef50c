/*
about = "Each report of lost events, and of a batch that was refused."
columns.has_run = "Whether it is about one run."
*/
SELECT seq, time AS first_time, time AS last_time, end_time, received, kind, source, layer, node, run_id IS NOT NULL AS has_run, dropped, detail
FROM events
WHERE kind = 'gap' OR (kind = 'unparsed' AND detail LIKE 'a batch was refused: %')
