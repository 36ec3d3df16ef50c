SELECT source, count(*) AS gaps, sum(dropped) AS dropped, min(first_time) AS first_time, max(coalesce(end_time, first_time)) AS last_time
FROM loss_reports
WHERE kind = 'gap' AND first_time >= $since AND first_time < $until AND seq >= $first_seq
GROUP BY source
ORDER BY source
