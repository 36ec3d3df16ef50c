-- Each host and address, with its first time in nanoseconds. A misdated event may belong to a run of any time, so it counts as the earliest.
SELECT arrow_cast(destination, 'Utf8View') AS destination, min(first_time) AS first_time
FROM (
    SELECT unnest([host, dst_ip]) AS destination, first_time
    FROM (
        SELECT host, dst_ip, CASE WHEN bool_or(misdated) THEN 0 ELSE CAST(min(first_time) AS BIGINT) END AS first_time
        FROM contacts GROUP BY 1, 2
    )
)
WHERE destination IS NOT NULL
GROUP BY 1
