SELECT count(name) AS hosts, coalesce(sum(requests), 0) AS requests, coalesce(sum(denied), 0) AS denied, sum(bytes_out) AS bytes_out,
       count(*) FILTER (WHERE denied > 0) AS denied_rows, count(*) FILTER (WHERE denied = 0) AS other_rows
FROM run_hosts
