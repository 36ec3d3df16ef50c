/*
about = "The unknown credentials that an actor used beside its main one, where its task's runs use fewer. One that took over from another, as in a rotation, is left out."
materialize = true
*/
WITH
ranked AS (
    SELECT *, row_number() OVER (PARTITION BY actor, host ORDER BY is_known DESC, requests DESC, first_time, fingerprint) AS place,
           max(last_time) OVER (PARTITION BY actor, host ORDER BY first_time, fingerprint ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS others_ended,
           min(first_time) OVER (PARTITION BY actor, host ORDER BY first_time DESC, fingerprint DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS next_started,
           bool_or(is_known) OVER (PARTITION BY actor, host) AS has_known
    FROM credential_uses WHERE credentials > 1
),
extra AS MATERIALIZED (
    SELECT ranked.*, operation FROM ranked
    LEFT JOIN (SELECT actor AS writer, auth_fingerprint, min(operation) AS operation FROM writes WHERE risk = 'sensitive' GROUP BY 1, 2)
           ON writer = actor AND auth_fingerprint = fingerprint
    WHERE place > 1 AND NOT is_known
      AND (operation IS NOT NULL OR others_ended > first_time OR next_started < last_time OR (others_ended IS NULL AND has_known))
),
counted AS (
    SELECT uses.actor AS counter, uses.host AS counted_host, uses.task AS counted_task, uses.vote AS counted_vote, min(uses.first_time) AS time,
           count(extra.actor) AS extras
    FROM credential_uses AS uses
    LEFT JOIN extra ON extra.actor = uses.actor AND extra.host = uses.host AND extra.fingerprint = uses.fingerprint
    GROUP BY 1, 2, 3, 4
),
aged AS MATERIALIZED (
    SELECT *, baseline(NULL, false, NULL, NULL, NULL) OVER (PARTITION BY counted_task, counted_host ORDER BY time, counter) AS age FROM counted
),
-- Only runs with extra credentials are compared, so that a rare habit is not outvoted.
compared AS MATERIALIZED (
    SELECT aged.*, baseline(extras, CASE WHEN age['earlier'] < $min_runs THEN counted_vote ELSE false END, NULL, NULL, NULL)
                       OVER (PARTITION BY counted_task, counted_host ORDER BY time, counter) AS usual
    FROM aged WHERE extras > 0
)
SELECT actor, run_id, task, host, fingerprint, requests, has_written, operation
FROM extra JOIN compared ON counter = actor AND counted_host = host
-- A registry gives a token for each image, so a task that uses many has no usual number.
WHERE age['earlier'] >= $min_runs AND extras > coalesce(usual['p99'], 0) AND coalesce(usual['p99'], 0) < 2
