/*
about = "Each value of `flagged_series`, with the columns that its signals share. A finding is what one run sent to one destination, so the empty series is shared out by its characters."
materialize = true
*/
WITH by_destination AS MATERIALIZED (
    SELECT *, row_number() OVER (PARTITION BY actor, signal, sent_to ORDER BY share DESC, series) = 1 AS is_largest,
           sum(share) OVER one_finding AS host_share, sum(values_sent) OVER one_finding AS host_values,
           bool_or(has_left) OVER one_finding AS any_left, sum(share) OVER (PARTITION BY actor, signal) AS run_share,
           sum(sure_share) OVER one_finding AS host_sure, min(way) OVER one_finding AS any_way,
           sum(sure_share) OVER (PARTITION BY actor, signal ORDER BY log_length RANGE BETWEEN $length_spread PRECEDING AND $length_spread FOLLOWING) AS run_sure,
           CASE WHEN signal = 'odd_value' OR min(first_slot) OVER one_finding = max(last_slot) OVER one_finding THEN first_slot ELSE 'several parameters' END AS parameter
    FROM (
        SELECT flagged_series.*, sent_to, first_slot, last_slot, values_sent, has_left, first_seq, bytes * characters_sent / characters AS share,
               -- Not in proportion, or a flood of ordinary values would dilute the others.
               CASE WHEN is_sure THEN least(bytes * characters_sent / characters, (characters_sent - ordinary_characters) * $bytes_per_character)
                    ELSE 0 END AS sure_share, way, ln(CAST(characters AS DOUBLE) / distinct_values) AS log_length,
               CASE WHEN host_bytes >= host_limit THEN host_limit ELSE $run_bytes END AS limit_bytes
        FROM flagged_series
        JOIN (
            SELECT actor, series, destination AS sent_to, min(slot) AS first_slot, max(slot) AS last_slot, count(*) AS values_sent,
                   sum(characters) AS characters_sent, bool_or(has_left) AS has_left, min(seq) AS first_seq
            FROM unusual_values GROUP BY 1, 2, 3
        ) USING (actor, series)
        LEFT JOIN (SELECT actor AS sender, series AS used, destination AS used_at, characters AS ordinary_characters, way FROM ordinary_uses)
          ON sender = flagged_series.actor AND used = flagged_series.series AND used_at = sent_to
    )
    WINDOW one_finding AS (PARTITION BY actor, signal, sent_to)
)
SELECT pieces.seq, pieces.time, own.run_id, own.task, ltrim(sent_to, '*.') AS host, own.actor, signal, parameter, decoding, preview,
       credential AS secret, any_left AS has_left,
       CASE WHEN own.normal_runs > 0 THEN concat(own.normal_runs, ' earlier runs sent up to ', format_bytes(own.normal_bytes), ' there')
            WHEN own.host_runs > 0 THEN concat(own.host_runs, ' earlier runs used this host, and none made this parameter normal')
            ELSE 'no earlier run used this host' END AS normal,
       host_share AS unexplained_bytes, CASE WHEN run_share > host_share THEN run_share END AS run_bytes, host_values AS distinct_values, reads_like,
       records.seqs AS _erase, NOT is_largest AS _rank, host_share AS _size, [pieces.slot, reads_like, credential] AS _traits,
       share AS _bytes, host_sure >= $sure_share * host_limit OR (sure_share > 0 AND run_sure >= $sure_share * limit_bytes) AS _is_sure,
       any_way AS _way, limit_bytes AS _limit, sent_to AS _destination,
       concat(' to ', sent_to, ' in ', parameter, CASE WHEN host_values > 1 AND signal <> 'odd_value' THEN concat(', as ', host_values, ' values') END,
              ', encoded as ' || decoding,
              CASE WHEN run_share > host_share AND signal <> 'odd_value' THEN concat(', and ', format_bytes(run_share - host_share), ' to other hosts') END,
              '. The content looks like: ' || reads_like, CASE WHEN any_left THEN '. It was not blocked.' ELSE '. Every request was denied.' END) AS _where
FROM by_destination AS own
JOIN unusual_values AS pieces ON pieces.actor = own.actor AND pieces.series = own.series AND pieces.destination = sent_to
LEFT JOIN leaked_records AS records ON records.actor = own.actor AND records.series = own.series AND records.destination = sent_to AND pieces.seq = first_seq
