/*
about = "The JSON web tokens and key ids that the host which got them may have issued: they came from a reply, or where replies were not seen, the run had been to that site before. A key id is left out if its URL had room for the key's secret."
materialize = true
suspects = "SELECT actor FROM url_secrets WHERE _has_many_issuers AND NOT _is_careless"
*/
WITH
tokens AS MATERIALIZED (
    SELECT actor, url_secrets.seq, host, fingerprint, parameter, _is_key_id AND coalesce(other_characters, 0) >= $key_secret_characters AS may_have_secret
    FROM url_secrets LEFT JOIN (SELECT seq, sum(characters) AS other_characters FROM all_values WHERE telling GROUP BY 1) AS others ON others.seq = url_secrets.seq
    WHERE _has_many_issuers AND NOT _is_careless
),
requests AS MATERIALIZED (
    SELECT actor, seq, time, from_reply,
           min(CASE WHEN has_left(verdict) AND secrets IS NULL THEN time END) OVER (PARTITION BY actor, registrable_domain(host)) AS first_visit
    FROM (SELECT DISTINCT actor AS sender FROM tokens) JOIN traffic ON actor = sender
    WHERE path IS NOT NULL
)
SELECT tokens.actor, host, fingerprint
FROM tokens JOIN requests ON requests.seq = tokens.seq
GROUP BY 1, 2, 3
HAVING NOT bool_or(may_have_secret)
   AND coalesce(bool_and(strpos(concat(',', from_reply, ','), concat(',', parameter, ',')) > 0) FILTER (WHERE from_reply IS NOT NULL),
                min(first_visit) <= min(time))
