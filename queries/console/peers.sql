-- A row for a finding's actor and for each of its peers, and one for all other actors in `compared` together.
SELECT bool_or(is_own) AS is_own, bool_or(is_peer) AS is_peer, count(*) AS runs, count(to_host.actor) AS reached,
       max(events) AS events, max(denied) AS denied, max(bytes_out) AS bytes_out, coalesce(max(hosts), 0) AS hosts, max(bytes_to_host) AS bytes_to_host
FROM compared
LEFT JOIN (
    SELECT actor, count(DISTINCT destination) AS hosts
    FROM (SELECT id FROM compared WHERE is_own OR is_peer) JOIN window_contacts ON actor = id
    GROUP BY 1
) AS in_all ON in_all.actor = id
LEFT JOIN (
    SELECT actor, sum(bytes_out) AS bytes_to_host FROM window_contacts WHERE destination = $host GROUP BY 1
) AS to_host ON to_host.actor = id
GROUP BY CASE WHEN is_own OR is_peer THEN id END
