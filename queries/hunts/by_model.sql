/*
about = "Traffic by language model."
parameters.layer = { value = "proxy", about = "whose bytes to add up: proxy, ebpf, vmm or network" }
*/
SELECT model, count(DISTINCT actor) AS runs, count(DISTINCT destination) AS destinations,
       sum(events) AS events, sum(denied) AS denied, sum(bytes_out) AS bytes_out, sum(bytes_in) AS bytes_in
FROM run_contacts
WHERE layer = $layer
GROUP BY 1
ORDER BY bytes_out DESC NULLS LAST, 1
