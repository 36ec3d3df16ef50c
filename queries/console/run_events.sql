-- With no filter, a sensor's counters and the folded rows are left out, except for the one that a link points at.
SELECT seq, time, layer, kind, phase, host, dst_ip, dst_port, method, path, query, status, verdict, bytes_out, bytes_in,
       process, pid, tool, command, file, detail, raw, is_masked, depth, lookups, position
FROM timeline
WHERE ($layer = '' OR coalesce(layer, 'unknown') = $layer)
  AND CASE $show WHEN 'all' THEN true WHEN 'denied' THEN verdict IN ('denied', 'would_deny') WHEN 'masked' THEN is_masked
                 ELSE seq = $at OR ((kind <> 'counter' OR (layer IS DISTINCT FROM 'ebpf')) AND (NOT is_folded OR $layer <> '')) END
  AND regexp_like(concat_ws(' ', host, dst_ip, method, path, query, process, tool, command, file), $search)
