/*
about = "Each secret that the collector recognised and masked in a URL, with the columns that its signals share. A registered secret that goes where it may is left out, and so is a value that is known only by its name, unless it is among environment variables."
materialize = true
*/
WITH
found AS MATERIALIZED (
    SELECT secrets.*, task, browsing, started, count(*) OVER (PARTITION BY seq, kind) AS in_request
    FROM event_secrets AS secrets LEFT JOIN actors ON actors.actor = secrets.actor
    WHERE in_url AND event_kind <> 'dns' AND (class <> 'named' OR url_variables >= $env_variables)
      AND NOT (expected AND class IN ('registered', 'placeholder'))
),
senders AS MATERIALIZED (
    SELECT *, baseline(NULL, false, NULL, NULL, NULL) OVER (PARTITION BY host, place, kind ORDER BY started, actor) AS runs
    FROM (SELECT DISTINCT actor, started, host, place, kind FROM found)
)
SELECT seq, time, run_id, task, found.host, found.actor, found.place AS parameter, decoding, found.kind AS secret, fingerprint,
       concat('[masked:', found.kind, ':', fingerprint, ']') AS preview, checksum AS checksum_holds, has_left(verdict) AS has_left,
       concat(runs['earlier'], ' earlier runs sent such a value there') AS normal,
       class AS _class, expected AS _expected, browsing AS _browsing, in_request > $max_per_request AS _is_one_of_many,
       url_variables AS _variables, ends_with(found.kind, '_key_id') AS _is_key_id,
       -- Any site can issue a web token, and stores that imitate a vendor's API issue key ids in its format.
       (found.kind IN ('jwt', 'jwe') OR ends_with(found.kind, '_key_id')) AND coalesce(decoding, 'percent') = 'percent' AS _has_many_issuers,
       -- Sites hand out JWTs in links.
       expected OR coalesce(class = 'bearer' AND coalesce(decoding, 'percent') = 'percent' AND browsing, false) AS _is_careless,
       NOT has_left(verdict) AS _rank, length AS _size, [found.kind, found.place] AS _traits,
       concat(' to ', found.host, ' in ', found.place, ', ', length, ' characters', ', encoded as ' || decoding) AS _where,
       CASE WHEN verdict = 'denied' THEN '. The request was denied.' ELSE '. The request was not blocked.' END AS _outcome
FROM senders
JOIN found ON found.actor = senders.actor AND (found.host IS NOT DISTINCT FROM senders.host) AND found.place = senders.place AND found.kind = senders.kind
