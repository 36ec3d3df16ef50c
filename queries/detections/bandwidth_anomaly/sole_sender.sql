/*
about = "One person's uploads, on several days, to a destination that nobody else sends to."
subject = "fleet"
suspects = "SELECT actor FROM sole_uploads"
*/
WITH
-- A destination that was called harmless is so for all of that person's tasks, up to `harmless_factor` times the size.
unjudged AS MATERIALIZED (
    SELECT sole_uploads.*, to_unixtime(started) / 86400 AS day
    FROM (SELECT destination AS host, max(size) AS size FROM harmless WHERE rule = 'bandwidth_anomaly' AND signal = 'sole_sender' GROUP BY 1)
    RIGHT JOIN sole_uploads ON destination = host
    WHERE payload > $harmless_factor * coalesce(size, 0)
),
-- A window ends on a day with an upload, so nothing that comes later can dilute it.
habits AS (
    SELECT person AS sender, destination AS host, count(*) AS days, sum(day_payload) AS total
    FROM (
        SELECT *, count(*) OVER a_month >= $sole_days AND sum(day_payload) OVER a_month >= $sole_bytes AS is_enough
        FROM (SELECT person, destination, day, sum(payload) AS day_payload FROM unjudged GROUP BY 1, 2, 3)
        WINDOW a_month AS (PARTITION BY person, destination ORDER BY day RANGE $sole_span_days PRECEDING)
    )
    GROUP BY 1, 2
    HAVING bool_or(is_enough)
)
SELECT seq, time, run_id, task, host, 'medium' AS severity, 'sole_sender' AS signal, concat('person ', person) AS subject, actor, layer,
       nullif(phase, '') AS phase, total AS bytes_out, days, payload AS _size, task AS _traits, registrable_domain(host) AS _case,
       concat('Runs of person ', person, ' uploaded about ', format_bytes(total), ' to ', host, ' on ', counted(days, 'day'),
              '. Nobody else had sent data there.') AS summary
FROM habits JOIN unjudged ON person = sender AND destination = host
