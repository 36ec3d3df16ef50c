/*
about = "Traffic by agent program."
parameters.layer = { value = "all", about = "only what `counted_traffic` counts at this layer: proxy, ebpf, vmm or network" }
*/
SELECT harness, count(DISTINCT actor) AS runs, count(DISTINCT destination) AS destinations,
       sum(requests) AS requests, sum(denied) AS denied, sum(bytes_out) AS bytes_out, sum(bytes_in) AS bytes_in
FROM declared_runs RIGHT JOIN counted_traffic USING (run_id)
WHERE $layer = 'all' OR layer = $layer
GROUP BY 1
ORDER BY bytes_out DESC NULLS LAST, 1
