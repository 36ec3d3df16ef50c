/*
about = "The rows of `doubtful_calls` that keep a rhythm, for each kind of event. In one that `is_crawl`, nearly every call fetches another page."
materialize = true
suspects = "SELECT actor FROM doubtful_calls WHERE events >= $min_calls"
*/
SELECT actor, layer, destination, kind, found['calls'] AS calls, round(found['interval_seconds'], 1) AS interval_seconds,
       round(found['share'], 2) AS share_in_rhythm, largest, is_crawl
FROM (
    SELECT actor, layer, destination, kind, max(bytes_out) AS largest,
           count(*) - count(DISTINCT CASE WHEN bytes_in > greatest($page_bytes, bytes_out) THEN bytes_in END) < $min_calls / 2 AS is_crawl,
           rhythm(array_agg(time), $max_jitter, $min_share, $min_seconds, $min_calls) AS found
    FROM doubtful_calls JOIN calls USING (actor, layer, destination)
    WHERE events >= $min_calls
    GROUP BY 1, 2, 3, 4
)
WHERE found['calls'] > 0 AND found['seconds'] >= $min_span_seconds
