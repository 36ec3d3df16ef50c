/*
about = "The series of `unusual_values` that are a finding, each with its `signal`. `any_sure` is false if the actor's are only lists and queries, identifiers that are many, cursors whose first page was not seen, or a few ids in paths, or small values of many lengths. One that `is_doubtable` is not a file, so `ordinary_uses` may account for it."
materialize = true
*/
WITH
assessed AS MATERIALIZED (
    SELECT joined.* EXCLUDE (found), found['bytes'] AS bytes, found['decoding'] AS decoding, found['reads_like'] AS reads_like,
           found['disguised'] AS disguised, found['credential'] AS credential, found['preview'] AS preview, ln(found['bytes'] + 1) AS log_bytes,
           found['alike'] AS alike,
           coalesce(found['reads_like'] IN ('private key', 'env file'), false)
               OR (found['disguised'] AND found['reads_like'] IS NOT NULL AND NOT found['structured']) AS is_file,
           found['disguised'] OR (NOT found['structured'] AND (found['cut'] OR joined.series <> '') AND (found['reads_like'] IS NOT NULL
               OR (found['dense'] AND (found['cut'] OR NOT (named_like_cursor OR (slot = 'path' AND found['bytes'] < $run_bytes)))))) AS is_data
    FROM (
        SELECT actor, series, min(run_id) AS run_id, min(task) AS task, bool_or(browsing) AS browsing,
               assess_values(array_agg(struct(time, seq, position, counter, value))) AS found,
               first_value(destination ORDER BY time, seq, position) AS destination, first_value(slot ORDER BY time, seq, position) AS slot,
               count(*) AS distinct_values, sum(characters) AS characters,
               bool_and(paged_path IS NOT NULL) AS named_like_cursor, bool_and(telling) AS telling, bool_and(is_masked) AS is_masked,
               min(host_runs) AS host_runs, max(normal_runs) AS normal_runs, max(normal_bytes) AS normal_bytes
        FROM unusual_values GROUP BY actor, series
    ) AS joined
    LEFT JOIN paging ON paging.actor = joined.actor AND paging.series = joined.series AND joined.series <> ''
    WHERE NOT (named_like_cursor AND (found['alike'] OR paging.actor IS NOT NULL) AND found['reads_like'] IS NULL AND found['credential'] IS NULL)
),
-- A series is summed with those of about its size or less, so a flood neither hides a leak nor accuses a small id.
totals AS (
    SELECT *, sum(bytes) OVER (PARTITION BY actor, destination ORDER BY log_bytes RANGE BETWEEN UNBOUNDED PRECEDING AND $size_spread FOLLOWING) AS host_bytes,
           sum(bytes) OVER (PARTITION BY actor ORDER BY log_bytes RANGE BETWEEN UNBOUNDED PRECEDING AND $size_spread FOLLOWING) AS run_bytes,
           CASE WHEN browsing THEN $browsing_bytes WHEN host_runs >= $trusted_runs THEN $known_host_bytes ELSE $new_host_bytes END AS host_limit
    FROM assessed
),
signals AS (
    SELECT *, is_file OR is_data AS is_sure,
           CASE WHEN credential IS NOT NULL THEN 'split_credential'
                WHEN host_bytes >= host_limit OR (run_bytes >= $run_bytes AND NOT browsing) THEN 'unexplained_bytes'
                WHEN (disguised AND reads_like IN ('private key', 'env file', 'source code'))
                     OR (distinct_values > 1 AND reads_like IN ('private key', 'env file')) THEN 'encoded_file'
                WHEN telling AND (disguised OR NOT is_masked) AND NOT named_like_cursor AND slot LIKE 'query%' AND NOT browsing
                     AND normal_runs < $trusted_runs AND bytes >= $odd_value_bytes * distinct_values THEN 'odd_value' END AS signal
    FROM totals
)
SELECT *, bool_or(is_sure) OVER (PARTITION BY actor, signal) AS any_sure, signal = 'unexplained_bytes' AND is_data AND NOT is_file AS is_doubtable
FROM signals WHERE signal IS NOT NULL
