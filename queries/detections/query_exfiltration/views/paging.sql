/*
about = "The series that are paging cursors: their values are alike, or an earlier request for the same path had no cursor."
materialize = true
suspects = "SELECT actor FROM all_series WHERE may_be_paging AND NOT is_alike AND series <> ''"
*/
WITH unsure AS MATERIALIZED (
    SELECT paged.*
    FROM all_series
    JOIN (
        SELECT actor, series, destination, slot, paged_path, min(time) AS first_cursor,
               row_number() OVER (PARTITION BY actor, destination, paged_path ORDER BY min(time), slot) AS place
        FROM series_values WHERE paged_path IS NOT NULL AND series <> '' GROUP BY 1, 2, 3, 4, 5
    ) AS paged ON paged.actor = all_series.actor AND paged.series = all_series.series
    WHERE may_be_paging AND NOT is_alike AND place <= $max_per_request
)
SELECT actor, series FROM all_series WHERE may_be_paging AND is_alike
UNION
SELECT unsure.actor, series
FROM unsure JOIN traffic ON traffic.actor = unsure.actor AND host = destination AND lower(path) = paged_path
WHERE time <= first_cursor AND query_param(query, substr(slot, 7)) IS NULL
