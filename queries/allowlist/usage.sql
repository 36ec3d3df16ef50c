WITH
numbered AS MATERIALIZED (
    SELECT actor, misdated, row_number() OVER (ORDER BY started, actor) AS number FROM selected WHERE NOT tainted
),
-- A firewall sees only addresses. Where the same run used a name for one, the name is what it needs.
unnamed AS MATERIALIZED (SELECT DISTINCT actor, dst_ip FROM requests WHERE host IS NULL),
names AS MATERIALIZED (
    SELECT unnamed.actor, unnamed.dst_ip, min(host) AS name
    FROM unnamed JOIN traffic ON traffic.actor = unnamed.actor AND traffic.dst_ip = unnamed.dst_ip
    WHERE host <> traffic.dst_ip
    GROUP BY 1, 2
)
SELECT task, phase, host, port, method, process, denied, forbidden, array_agg(number) AS runs, max(last_use) AS last_use
FROM numbered
JOIN (
    SELECT requests.actor, task, lower(phase) AS phase, coalesce(host, name, requests.dst_ip) AS host, dst_port AS port, method, process,
           coalesce(verdict = 'denied', false) AS denied,
           NOT policy_decision(time, host, requests.dst_ip, dst_port, method, path, phase, task, run_id)['allowed'] AS forbidden,
           is_misdated(time, received) AS misdated, max(time) AS last_use
    FROM names RIGHT JOIN requests ON names.actor = requests.actor AND names.dst_ip = requests.dst_ip
    WHERE time >= $since AND time < $until AND ($any_task OR task = $task)
    GROUP BY 1, 2, 3, 4, 5, 6, 7, 8, 9, 10
) AS used ON used.actor = numbered.actor AND used.misdated = numbered.misdated
GROUP BY 1, 2, 3, 4, 5, 6, 7, 8
