-- A sensor's counters would double the rows, so they are shown only on request.
SELECT * FROM linked
WHERE ($layer = '' OR coalesce(layer, 'unknown') = $layer)
  AND CASE $show WHEN 'all' THEN true WHEN 'denied' THEN verdict IN ('denied', 'would_deny') WHEN 'masked' THEN is_masked
                 ELSE kind <> 'counter' OR (layer IS DISTINCT FROM 'ebpf') END
  AND strpos(lower(concat_ws(' ', host, dst_ip, method, path, query, process, command, file)), $search) > 0
