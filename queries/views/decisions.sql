/*
about = "`requests`, beside what the policy then in force says of each."
[columns]
actor = "The run, or failing that the session."
host = "The host, or failing that the address."
version = "The version in force. NULL if none was."
allowed = "What the policy says, whatever the proxy did."
rule_id = "The rule that decided, as in `policy_rules`. NULL if none matched."
unchecked = "Whether the answer could differ if more were known, as inside a tunnel."
*/
SELECT origin, seq, time, actor, run_id, task, phase, coalesce(host, dst_ip) AS host, dst_port, method, verdict, process,
       decision['version'] AS version, decision['allowed'] AS allowed,
       decision['rule_id'] AS rule_id, decision['unchecked'] AS unchecked, received
FROM (SELECT *, policy_decision(time, host, dst_ip, dst_port, method, path, phase, task, run_id) AS decision FROM requests)
