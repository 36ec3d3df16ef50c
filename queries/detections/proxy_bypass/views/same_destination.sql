/*
about = "The endpoints that are also destinations in the proxy's log, as with a transparent proxy. A denial explains no later connection, and no request explains one that was opened well before it."
materialize = true
*/
SELECT actor, endpoint,
       bool_or(was_let_through OR CAST(last_start AS BIGINT) <= CAST(last_request AS BIGINT) + $skew_seconds * 1000000000)
           AND bool_or(CAST(first_request AS BIGINT) <= CAST(first_start AS BIGINT) + $request_delay_seconds * 1000000000) AS is_explained
FROM (SELECT actor, endpoint, dst_port, first_time AS first_start, last_start, unnest(['address ' || dst_ip, 'name ' || name]) AS target FROM endpoints) AS sensed
JOIN (
    SELECT actor, dst_port, was_let_through, first_time AS first_request, last_time AS last_request,
           unnest(['address ' || dst_ip, 'name ' || host]) AS target
    FROM proxied
) AS logged USING (actor, dst_port, target)
GROUP BY 1, 2
