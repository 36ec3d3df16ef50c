SELECT entity, actor,
       CAST(coalesce(min(time) FILTER (WHERE NOT is_misdated), min(received)) AS BIGINT) AS first,
       CAST(coalesce(max(time) FILTER (WHERE NOT is_misdated), max(received)) AS BIGINT) AS last,
       count(*) AS events, count(run_id) AS with_run, max(seq) AS last_seq, count(*) FILTER (WHERE is_misdated) AS misdated,
       min(seq) FILTER (WHERE is_misdated) AS first_misdated_seq, max(seq) FILTER (WHERE is_misdated) AS last_misdated_seq
FROM (SELECT *, is_misdated(time, received) AS is_misdated FROM scanned)
GROUP BY 1, 2
