/*
about = "`sends` by domain, each with the last read of credentials before it."
*/
SELECT sent.*, reads.seq AS read_seq, reads.time AS read_time, reads.what AS read_before
FROM (
    SELECT actor, registrable_domain(host) AS domain, min(first_time) AS time, sum(payload) AS payload, bool_or(is_write) AS is_write,
           bool_or(in_setup) AS in_setup
    FROM sends GROUP BY 1, 2
) AS sent
LEFT JOIN credential_reads AS reads
       ON reads.actor = sent.actor AND reads.time <= sent.time AND to_unixtime(sent.time) - to_unixtime(reads.time) <= $read_seconds
QUALIFY row_number() OVER (PARTITION BY sent.actor, sent.domain ORDER BY reads.time DESC, reads.seq, reads.what) = 1
