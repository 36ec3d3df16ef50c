SELECT actor, run_id, task, phase, coalesce(host, dst_ip) AS host, host IS NULL AS is_address, dst_ip, dst_port, method, path, verdict, process, misdated, first_time, last_time, first_seq, events,
       decision['allowed'] AS allowed, decision['rule_id'] AS rule_id, decision['unchecked'] AS unchecked, decision['forbidden'] AS forbidden
FROM (SELECT *, policy_decision(first_time, host, dst_ip, dst_port, method, path, phase, task, run_id) AS decision FROM chosen)
