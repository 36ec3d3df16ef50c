-- How many rows `actors.sql` has.
SELECT count(*) AS count
FROM (
    SELECT actor FROM window_contacts
    UNION
    SELECT run_id FROM declared_runs WHERE started >= $since AND started < $until AND part_of IS NULL
)
