/*
about = "The series that need no measuring, since they read as nothing: cursors that are alike, and all that a browsing run sent if it cannot reach `browsing_bytes`."
materialize = true
*/
WITH skimmed AS MATERIALIZED (
    SELECT actor, series, named_like_cursor, browsing, skim['unreadable'] AS is_unreadable, skim['alike'] AS is_alike, skim['max_bytes'] AS max_bytes
    FROM (
        SELECT * EXCLUDE (pieces), skim_values(pieces) AS skim
        FROM (
            SELECT series_values.actor, series, bool_and(paged_path IS NOT NULL) AS named_like_cursor, bool_or(browsers.actor IS NOT NULL) AS browsing,
                   array_agg(struct(time, seq, position, counter, value)) AS pieces
            FROM (SELECT actor FROM actors WHERE browsing) AS browsers RIGHT JOIN series_values ON browsers.actor = series_values.actor
            GROUP BY 1, 2
        )
        WHERE named_like_cursor OR browsing
    )
)
SELECT actor, series
FROM (SELECT *, sum(max_bytes) OVER (PARTITION BY actor) AS run_bytes FROM skimmed)
WHERE is_unreadable AND ((named_like_cursor AND is_alike) OR (browsing AND run_bytes < $browsing_bytes))
