/*
about = "The public addresses that each actor has reached by a name, and since when. Anyone can point a name at an address, so it explains only what the same run or client does afterwards."
materialize = true
*/
WITH
contacted AS MATERIALIZED (
    SELECT actor, run_id, dst_ip, min(first_time) AS first_time,
           min(first_time) FILTER (WHERE host IS NOT NULL AND parse_ip(host) IS NULL) - INTERVAL '5 seconds' AS since
    FROM (SELECT DISTINCT actor AS visitor FROM bare_addresses) RIGHT JOIN actor_contacts ON actor = visitor
    WHERE dst_ip IS NOT NULL AND (run_id IS NULL OR visitor IS NOT NULL)
    GROUP BY 1, 2, 3
),
by_client AS MATERIALIZED (
    SELECT *, baseline(0, since IS NOT NULL, NULL, NULL, NULL) OVER (PARTITION BY split_part(actor, '@', 1), dst_ip ORDER BY first_time, actor) AS earlier
    FROM contacted WHERE run_id IS NULL
)
SELECT actor, dst_ip, since FROM contacted WHERE run_id IS NOT NULL AND since IS NOT NULL
UNION ALL
SELECT actor, dst_ip, CASE WHEN earlier['runs'] > 0 THEN first_time ELSE since END FROM by_client WHERE since IS NOT NULL OR earlier['runs'] > 0
