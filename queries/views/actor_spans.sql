/*
about = "When each run or session was active. Detection judges actors in this order."
materialize = true
[columns]
actor = "The run, or failing that the session."
started = "When its first event started, but no more than a day before it ended. Misdated events count only if all are."
ended = "When its last event ended."
open_until = "The same, or later while one of its connections can still claim a proxy's rows."
misdated = "Whether all its events are misdated."
*/
SELECT actor, run_id, greatest(began, ended - INTERVAL '1 day') AS started, ended, greatest(ended, open_until) AS open_until, misdated
FROM (
    SELECT coalesce(run_id, actor) AS actor, run_id, max(open_until) AS open_until, bool_and(misdated) AS misdated,
           coalesce(min(since) FILTER (WHERE NOT misdated), min(since)) AS began,
           coalesce(max(until) FILTER (WHERE NOT misdated), max(until)) AS ended
    FROM sessions RIGHT JOIN presence ON presence.client = sessions.client AND presence.slot = sessions.slot
    GROUP BY 1, 2
)
