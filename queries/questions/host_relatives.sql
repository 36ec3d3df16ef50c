-- How many names below `$host` were contacted, and how many names were reached at it as an address.
SELECT count(DISTINCT host) FILTER (WHERE ends_with(host, concat('.', $host))) AS names_below,
       array_slice(array_sort(array_agg(DISTINCT host) FILTER (WHERE dst_ip = $host)), 1, 10) AS names_at_address
FROM contacts
WHERE kind IN ('http', 'connection', 'dns') AND host <> $host AND (ends_with(host, concat('.', $host)) OR dst_ip = $host)
