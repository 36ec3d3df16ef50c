-- Sources that sent events before the report, but none in it.
SELECT source, coalesce(max(time) FILTER (WHERE NOT is_misdated(time, received)), max(time)) AS last_event
FROM events
WHERE source IS NOT NULL AND kind NOT IN ('gap', 'unparsed') AND (seq >= $previous_seq OR received >= $lately)
GROUP BY source
HAVING max(seq) < $first_seq
ORDER BY source
