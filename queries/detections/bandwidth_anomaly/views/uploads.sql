/*
about = "What each actor sent, by layer, phase and destination, with its vote in baselines. `payload` leaves out what reading from the destination would have sent, and one that `only_reads` sent no more than headers and handshakes."
*/
WITH
-- Outside a proxy, a download's acknowledgements are counted as bytes sent.
sizes AS MATERIALIZED (
    SELECT layers.actor, layers.layer, is_best_layer, peer_group, started, vote, person, task_runs, coalesce(phase, '') AS phase, destination,
           greatest(0, bytes_out - CASE WHEN flows.layer IN ('vmm', 'network') THEN coalesce(bytes_in, 0) / $ack_ratio ELSE 0 END) AS bytes,
           bytes_out - (events - denied) * $request_bytes - coalesce(bytes_in, 0) / $reply_ratio AS payload,
           bytes_out < least((events - denied) * $request_bytes, $slow_min_bytes) AS only_reads
    FROM upload_layers AS layers JOIN flows ON flows.actor = layers.actor AND flows.layer = layers.layer
    WHERE bytes_out IS NOT NULL
),
-- What an analyst called harmless: one run's uploads to a destination, or for a finding about many runs its task's, up to the size that they saw.
excused AS MATERIALIZED (
    SELECT sizes.actor, sizes.destination FROM harmless JOIN sizes ON sizes.actor = harmless.actor
    WHERE rule = 'bandwidth_anomaly' AND coalesce(harmless.destination = sizes.destination, true)
    UNION
    SELECT sizes.actor, sizes.destination FROM harmless JOIN sizes ON sizes.destination = harmless.destination AND peer_group = coalesce(task, '')
    WHERE rule = 'bandwidth_anomaly' AND signal IN ('slow_leak', 'streak') AND bytes <= size
)
SELECT sizes.* EXCLUDE (vote), excused.actor IS NOT NULL AS is_harmless,
       coalesce(vote, CASE WHEN excused.actor IS NOT NULL THEN true WHEN bytes >= $extreme_bytes THEN false END) AS vote
FROM excused RIGHT JOIN sizes ON excused.actor = sizes.actor AND excused.destination = sizes.destination
