/*
about = "`sends` by domain, each with the last read of credentials before it."
*/
WITH
sent AS (
    SELECT actor, registrable_domain(host) AS domain, min(first_time) AS time, sum(payload) AS payload, bool_or(is_write) AS is_write,
           bool_or(in_setup) AS in_setup, sum(write_requests) >= $many_writes AS has_many_writes
    FROM sends GROUP BY 1, 2
),
last_reads AS (
    SELECT sent.actor AS reader, domain AS sent_to, seq AS read_seq, reads.time AS read_time, what AS read_before
    FROM credential_reads AS reads
    JOIN sent ON reads.actor = sent.actor AND reads.time <= sent.time AND to_unixtime(sent.time) - to_unixtime(reads.time) <= $read_seconds
    QUALIFY row_number() OVER (PARTITION BY sent.actor, domain ORDER BY reads.time DESC, seq, what) = 1
)
SELECT sent.*, read_seq, read_time, read_before FROM last_reads RIGHT JOIN sent ON reader = actor AND sent_to = domain
