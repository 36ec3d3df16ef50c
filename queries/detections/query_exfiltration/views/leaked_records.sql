/*
about = "The records that hold a piece of a leak unmasked: also a request that repeats it, one whose piece was too short to count, and the command that sent it."
materialize = true
suspects = "SELECT actor FROM flagged_series WHERE signal <> 'odd_value'"
*/
WITH
pieces AS MATERIALIZED (
    SELECT pieces.actor, pieces.series, pieces.destination, pieces.slot, value
    FROM flagged_series AS flagged JOIN unusual_values AS pieces ON pieces.actor = flagged.actor AND pieces.series = flagged.series
    WHERE NOT pieces.is_masked AND (signal IN ('split_credential', 'encoded_file') OR (signal = 'unexplained_bytes' AND any_sure))
),
leakers_events AS MATERIALIZED (
    SELECT actor, seq, method, coalesce(host, dst_ip) AS host, path, query, userinfo, bytes_in,
           nullif(concat_ws(' ', command, raw, extra), '') AS other_text
    FROM (SELECT DISTINCT actor AS leaker FROM pieces) JOIN traffic ON actor = leaker
)
SELECT actor, series, destination, array_agg(seq) AS seqs
FROM (
    SELECT pieces.actor, series, destination, seq
    FROM pieces
    JOIN (SELECT actor, seq, unnest(url_values(method, host, path, query, userinfo, bytes_in)) AS part FROM leakers_events) AS parts
      ON parts.actor = pieces.actor AND part['destination'] = destination AND part['slot'] = slot AND part['value'] = value
    UNION
    SELECT leaks.actor, series, destination, seq
    FROM (
        SELECT actor, series, destination, slot, row_number() OVER (PARTITION BY actor, destination ORDER BY count(*) DESC, slot) AS place
        FROM pieces WHERE slot LIKE 'query:%' AND series <> '' GROUP BY 1, 2, 3, 4
    ) AS leaks
    JOIN leakers_events ON leakers_events.actor = leaks.actor AND host = destination
    WHERE place <= $max_per_request AND length(query_param(query, substr(slot, 7))) BETWEEN 1 AND $piece_characters - 1
    UNION
    SELECT piece_words.actor, series, destination, seq
    FROM (SELECT actor, series, destination, value, regexp_match(value, concat('[\w%+-]{', $piece_characters, ',}'))[1] AS word FROM pieces) AS piece_words
    JOIN (
        SELECT actor, seq, unnest(string_to_array(regexp_replace(other_text, '[^\w%+-]+', ' ', 'g'), ' ')) AS word FROM leakers_events
    ) AS words ON words.actor = piece_words.actor AND words.word = piece_words.word
    WHERE $piece_words * length(piece_words.word) >= length(value)
)
GROUP BY 1, 2, 3
