/*
about = "Many links that a reply offered, each fetched for the same empty answer. Which ones were chosen can spell a secret."
suspects = "SELECT actor FROM all_values WHERE from_reply GROUP BY 1 HAVING count(*) >= $chosen_links"
*/
WITH links AS (
    SELECT traffic.actor, traffic.run_id, task, host, min(time) AS time, earliest(seq, time) AS seq, min(bytes_in) AS reply_bytes
    FROM (SELECT DISTINCT actor AS chooser FROM all_values WHERE from_reply) JOIN actors ON actors.actor = chooser
    JOIN traffic ON traffic.actor = chooser
    WHERE from_reply <> '' AND method = 'GET' AND bytes_in <= $empty_reply_bytes AND NOT actors.browsing
    GROUP BY 1, 2, 3, 4, path, query
)
SELECT seq, time, run_id, task, host, actor, 'chosen_links' AS signal, 'medium' AS severity, actor AS _subject, links, links AS _size, -links AS _rank,
       concat(actor, ' fetched ', links, ' links to ', host, ' that replies had offered, and got about ', format_bytes(reply_bytes),
              ' for each. The choice of links can carry data.') AS summary
FROM (
    SELECT *, count(*) OVER (PARTITION BY actor, host ORDER BY reply_bytes RANGE BETWEEN $reply_spread PRECEDING AND $reply_spread FOLLOWING) AS links
    FROM links
)
WHERE links >= $chosen_links
