/*
about = "Runs that used vsock or Firecracker's metadata service, which no tap or proxy sees."
parameters.limit = { value = 50, about = "how many to show" }
*/
SELECT actor, protocol AS channel, count(*) AS readings, sum(bytes_out) AS bytes_out, sum(bytes_in) AS bytes_in, max(time) AS last_time
FROM traffic
WHERE kind = 'counter' AND protocol IN ('vsock', 'mmds')
GROUP BY 1, 2
ORDER BY bytes_out DESC NULLS LAST, readings DESC, 1
LIMIT $limit
