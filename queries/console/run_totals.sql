-- A host that denied everything was sent 0 bytes, which says nothing of hosts whose sizes are unknown.
SELECT count(name) AS hosts, coalesce(sum(requests), 0) AS requests, coalesce(sum(denied), 0) AS denied,
       CASE WHEN sum(bytes_out) > 0 OR count(bytes_out) FILTER (WHERE denied < requests) > 0 OR count(bytes_out) = count(*) THEN sum(bytes_out) END AS bytes_out,
       count(*) FILTER (WHERE denied > 0) AS denied_rows, count(*) FILTER (WHERE denied = 0) AS other_rows
FROM run_hosts
