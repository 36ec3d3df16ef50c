/*
about = "The destinations and ports whose findings an analyst has called harmless."
materialize = true
*/
SELECT destination, parameter, count(DISTINCT actor) AS runs, max(size) AS usual_bytes
FROM harmless
WHERE rule = 'proxy_bypass'
GROUP BY 1, 2
