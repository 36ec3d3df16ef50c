SELECT task, lower(phase) AS phase, coalesce(host, name, chosen.dst_ip) AS host, dst_port AS port, method, process,
       coalesce(verdict = 'denied', false) AS denied,
       NOT policy_decision(first_time, host, chosen.dst_ip, dst_port, method, path, phase, task, run_id)['allowed'] AS forbidden,
       array_distinct(array_agg(CAST(number AS INT))) AS runs, max(last_time) AS last_use
FROM (SELECT actor, misdated, number FROM selected WHERE NOT tainted AND ended >= $since AND started < $until) AS clean
JOIN (names RIGHT JOIN chosen ON names.actor = chosen.actor AND names.dst_ip = chosen.dst_ip)
  ON chosen.actor = clean.actor AND chosen.misdated = clean.misdated
GROUP BY 1, 2, 3, 4, 5, 6, 7, 8
