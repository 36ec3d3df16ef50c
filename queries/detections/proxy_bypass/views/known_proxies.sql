/*
about = "Which of each actor's endpoints are proxies, by the setting `proxies` or by the actors up to an hour after it. A row with no endpoint says whether any proxy is known."
materialize = true
*/
WITH
listed AS (SELECT trim(one) AS endpoint FROM (SELECT unnest(string_to_array(translate($proxies, '[]', ''), ',')) AS one) WHERE trim(one) <> ''),
approved AS (SELECT DISTINCT concat(destination, replace(parameter, 'port ', ':')) AS endpoint FROM approved_endpoints WHERE destination IS NOT NULL),
-- An actor gives its evidence an hour before it starts, and asks when it ends. No number of runs makes a public address a proxy.
claims AS (
    SELECT own.actor, started - INTERVAL '1 hour' AS time, own.endpoint, false AS asks, true AS is_candidate,
           is_private AND is_only_choice AS had_no_choice, approved.endpoint IS NOT NULL AS is_approved
    FROM proxy_candidates AS own JOIN actor_spans ON actor_spans.actor = own.actor LEFT JOIN approved ON approved.endpoint = own.endpoint
    WHERE is_private OR approved.endpoint IS NOT NULL
    UNION ALL
    SELECT own.actor, ended, own.endpoint, true AS asks, false AS is_candidate, false AS had_no_choice, false AS is_approved
    FROM (
        SELECT actor, endpoint FROM endpoints WHERE is_private_ip(dst_ip)
        UNION SELECT actor, endpoints.endpoint FROM approved JOIN endpoints ON approved.endpoint = endpoints.endpoint
        UNION SELECT actor, NULL FROM sensed_actors
    ) AS own
    JOIN actor_spans ON actor_spans.actor = own.actor
),
counted AS MATERIALIZED (
    SELECT actor, endpoint, asks,
           baseline(0, had_no_choice OR is_approved, NULL, NULL, NULL) OVER (PARTITION BY endpoint ORDER BY time, actor) AS sure,
           baseline(0, is_candidate, NULL, NULL, NULL) OVER (PARTITION BY endpoint ORDER BY time, actor) AS likely,
           baseline(0, had_no_choice, NULL, NULL, NULL) OVER (ORDER BY time, actor, endpoint) AS any_sure,
           baseline(0, is_candidate, NULL, NULL, NULL) OVER (ORDER BY time, actor, endpoint) AS any_likely
    FROM claims
)
-- A run with two private endpoints could pass either off as its proxy, so it counts only while no run had just one.
SELECT actor, endpoint FROM counted
WHERE asks AND $proxies = '' AND CASE WHEN endpoint IS NULL THEN any_likely['runs'] > 0 ELSE sure['runs'] > 0 OR (likely['runs'] > 0 AND any_sure['runs'] = 0) END
UNION
SELECT actor, endpoints.endpoint FROM listed JOIN endpoints ON listed.endpoint = endpoints.endpoint
UNION
SELECT actor, NULL FROM sensed_actors WHERE $proxies <> ''
