/*
about = "`request_contacts`, beside what the policy then in force says of each. `decisions` has the same for single requests."
materialize = true
[columns]
actor = "The run, or failing that the session."
host = "The host, or failing that the address."
misdated = "Whether the events are misdated."
first_time = "When the first request started."
last_time = "When the last request started."
first_seq = "The first request's `seq`."
allowed = "What the policy says, whatever the proxy did."
rule_id = "The rule that decided, as in `policy_rules`. NULL if none matched."
unchecked = "Whether the answer could differ if more were known, as inside a tunnel."
is_exact = "Whether that holds for each of the requests. It does not if the policy changed meanwhile, or has paths for the host."
*/
SELECT actor, run_id, task, phase, coalesce(host, dst_ip) AS host, method, verdict, misdated, first_time, last_time, first_seq,
       at_end['allowed'] AS allowed, at_end['rule_id'] AS rule_id, at_end['unchecked'] AS unchecked,
       NOT at_end['by_path'] AND at_end['since'] <= first_time AS is_exact
FROM (
    SELECT *, policy_decision(last_time, host, dst_ip, dst_port, method, NULL, phase, task, run_id) AS at_end
    FROM request_contacts
)
WHERE at_end['version'] IS NOT NULL
