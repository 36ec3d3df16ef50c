/*
about = "What each series carries, whatever earlier runs did, unless it is one of `skimmed_series`. `may_be_paging` is true if it is named like a cursor, and does not read as anything."
materialize = true
*/
SELECT actor, series, destination, found['bytes'] AS bytes, ln(found['bytes'] + 1) AS log_bytes, found['alike'] AS is_alike,
       named_like_cursor AND found['reads_like'] IS NULL AND found['credential'] IS NULL AS may_be_paging,
       found['credential'] IS NOT NULL OR coalesce(found['reads_like'] IN ('private key', 'env file', 'source code'), false) AS holds_secret,
       found['disguised'] AND found['reads_like'] IS NOT NULL AS hides_text
FROM (
    SELECT actor, series, min(destination) AS destination, bool_and(paged_path IS NOT NULL) AS named_like_cursor,
           assess_values(array_agg(struct(time, seq, position, counter, value))) AS found
    FROM (SELECT actor AS skimmed_actor, series AS skimmed FROM skimmed_series)
    RIGHT ANTI JOIN series_values ON skimmed_actor = actor AND skimmed = series
    GROUP BY 1, 2
)
