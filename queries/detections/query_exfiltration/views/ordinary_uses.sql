/*
about = "How many `characters` of a series were sent as ordinary clients send ids, handles and tokens, and in which way. An agent can imitate each way, so this only lowers a finding to `medium`."
materialize = true
suspects = "SELECT actor FROM flagged_series WHERE is_doubtable"
*/
WITH
pieces AS MATERIALIZED (
    SELECT pieces.actor, pieces.series, pieces.destination, pieces.slot, value, seq, pieces.characters, reads_like, is_doubtable, named_like_cursor,
           alike AND NOT disguised AS shares_start
    FROM flagged_series AS flagged JOIN unusual_values AS pieces ON pieces.actor = flagged.actor AND pieces.series = flagged.series
    WHERE signal <> 'odd_value'
),
requests AS MATERIALIZED (
    SELECT traffic.actor, traffic.seq, method, coalesce(host, dst_ip) AS host, path, query, userinfo, bytes_in, from_reply IS NULL AS replies_unseen,
           row_number() OVER (PARTITION BY traffic.actor ORDER BY time, traffic.seq) AS place, carriers.seq IS NOT NULL AS has_piece,
           has_left(verdict) AS has_left, coalesce(method IN ('POST', 'PUT', 'PATCH', 'DELETE'), false) AS is_write,
           array_remove_all(string_to_array(regexp_replace(coalesce(query, ''), '=[^&]*', '', 'g'), '&'), '') AS names,
           -- The words of the path, which say what kind of resource it names.
           regexp_replace(path, concat('/(?:[^/]*[^/a-z_-][^/]*|[^/]{', $path_id_characters, ',}|[a-z]{1,', $path_code_letters, '}\b)'), '', 'g') AS endpoint,
           regexp_replace(concat(path, '?', query), '[^/?&=]', '', 'g') AS layout, registrable_domain(coalesce(host, dst_ip)) AS site
    FROM (SELECT DISTINCT actor AS suspect FROM pieces WHERE is_doubtable) JOIN traffic ON traffic.actor = suspect
    LEFT JOIN (SELECT DISTINCT seq FROM pieces) AS carriers ON carriers.seq = traffic.seq
    WHERE kind IN ('http', 'connection', 'tool_call') AND path IS NOT NULL
),
-- A request that went out with no piece in it may have been answered with the values that follow.
in_context AS MATERIALIZED (
    SELECT *, min(reading) OVER to_path < min(sending) OVER to_path AS follows_path,
           min(reading) OVER to_site < min(sending) OVER to_site
               AND first_value(concat(endpoint, layout)) OVER (PARTITION BY actor, site ORDER BY reading) <> concat(endpoint, layout) AS follows_site,
           first_value(names) OVER (PARTITION BY actor, host, path ORDER BY reading) AS first_names,
           lag(is_write AND has_left) OVER (PARTITION BY actor, site ORDER BY place) AS follows_write,
           min(sent_to) OVER to_site <> max(sent_to) OVER to_site AS has_several_endpoints
    FROM (
        SELECT *, CASE WHEN has_left AND NOT has_piece THEN place END AS reading, CASE WHEN has_piece THEN place END AS sending,
               CASE WHEN has_piece THEN endpoint END AS sent_to
        FROM requests
    )
    WINDOW to_site AS (PARTITION BY actor, site), to_path AS (PARTITION BY actor, host, path)
),
reused AS (
    SELECT actor, part['destination'] AS destination, part['value'] AS value
    FROM (SELECT actor, concat(method, path) AS target, unnest(url_values(method, host, path, query, userinfo, bytes_in)) AS part FROM requests)
    GROUP BY 1, 2, 3 HAVING min(target) <> max(target)
),
-- Pieces that were cut from one text have one length, so they count as one field.
forms AS (
    SELECT seq FROM (SELECT seq, unnest(string_to_array(query, '&')) AS field FROM requests WHERE has_piece)
    GROUP BY 1 HAVING count(DISTINCT length(regexp_replace(field, '^[^=]*=', ''))) >= $form_fields
),
uses AS (
    SELECT pieces.actor, series, pieces.destination, characters,
           CASE WHEN is_write THEN 'in requests that write'
                WHEN forms.seq IS NOT NULL THEN 'among many other fields'
                WHEN bytes_in >= CASE slot WHEN 'path' THEN $file_bytes ELSE $download_bytes END AND reads_like IS NULL THEN 'in requests for downloads'
                WHEN NOT replies_unseen THEN NULL
                WHEN follows_path AND array_has_all(names, first_names) THEN 'after the same request without them'
                WHEN named_like_cursor AND follows_site THEN 'as cursors, after another request to that site'
                WHEN follows_write THEN 'just after a write to that site'
                WHEN reads_like IS NOT NULL THEN NULL
                WHEN reused.value IS NOT NULL THEN 'again in other requests'
                WHEN shares_start THEN 'with the same start'
                WHEN characters <= $id_characters AND (follows_site OR has_several_endpoints) THEN 'as short ids, among other requests to that site'
           END AS way
    FROM pieces JOIN in_context ON in_context.seq = pieces.seq
    LEFT JOIN forms ON forms.seq = pieces.seq
    LEFT JOIN reused ON reused.actor = pieces.actor AND reused.destination = pieces.destination AND reused.value = pieces.value
    WHERE is_doubtable
)
SELECT actor, series, destination, sum(characters) AS characters, min(way) AS way FROM uses WHERE way IS NOT NULL GROUP BY 1, 2, 3
