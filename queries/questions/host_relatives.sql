-- How many names below `$host` were contacted, and the names that were reached at it. `seen` is `contacts` with `is_at_address`.
SELECT count(DISTINCT host) FILTER (WHERE ends_with(host, concat('.', $host))) AS names_below,
       array_slice(array_sort(array_agg(DISTINCT host) FILTER (WHERE is_at_address)), 1, 10) AS names_at_address
FROM seen
WHERE kind IN ('http', 'connection', 'dns') AND host <> $host AND (ends_with(host, concat('.', $host)) OR (is_at_address AND host <> dst_ip))
