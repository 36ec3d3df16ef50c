/*
about = "An upload far above its peers'. It is a `cold_start` if its task has no baseline in that layer yet."
suspects = "SELECT actor FROM upload_spikes"
*/
SELECT seq, time, run_id, task, CASE WHEN destination NOT LIKE '(%' THEN destination END AS host,
       CASE WHEN bytes >= $extreme_bytes THEN severity WHEN is_own_push THEN 'low' WHEN is_own_bucket AND severity = 'high' THEN 'medium' ELSE severity END AS severity,
       CASE WHEN peers < $few_peers THEN 'cold_start' ELSE 'spike' END AS signal, actor AS subject, actor, layer, nullif(phase, '') AS phase,
       bytes AS bytes_out, peers, CAST(peers_median AS BIGINT) AS peers_median, CAST(peers_p99 AS BIGINT) AS peers_p99, round(z, 1) AS z,
       bytes AS _size, task AS _traits, CASE WHEN destination NOT LIKE '(%' THEN registrable_domain(destination) END AS _case,
       concat(actor, ' uploaded ', format_bytes(bytes), ' to ', destination, ' (', layer, ' layer). ',
              CASE WHEN best_peers IS NOT NULL
                   THEN concat('That layer measured too few earlier runs. In the ', best_layer, ' layer, ', best_peers, ' earlier runs of ', coalesce(task, 'the fleet'),
                               ' sent in all ', format_bytes(best_median), ' at the median and ', format_bytes(best_p99), ' at the p99.')
                   WHEN peers < $few_peers AND fleet_runs >= $peers
                   THEN concat('Its task is too new to have a baseline; the p99 of the fleet''s uploads there is ', format_bytes(fleet_p99), '.')
                   WHEN peers < $few_peers THEN 'That layer measured too few earlier runs to say what is normal.'
                   ELSE concat(peers, ' earlier runs of ', coalesce(task, 'the fleet'), ' sent ', format_bytes(peers_median), ' at the median and ',
                               format_bytes(peers_p99), ' at the p99',
                               CASE WHEN is_usual THEN ' there.' ELSE ' to all the hosts that they seldom use.' END) END,
              CASE WHEN is_rerouted THEN ' It skipped a host to which they upload, so this may have taken its place.' END,
              CASE WHEN peers >= $few_peers AND fleet_times_p99 <= $steady_factor THEN concat(' The p99 of the fleet''s uploads there is ', format_bytes(fleet_p99), '.') END,
              CASE WHEN is_own_push THEN ' It went to the run''s own repository.' WHEN is_own_bucket THEN ' That is one of the task''s usual buckets.' END,
              CASE WHEN shifted THEN ' Many people''s runs began to upload more together.' END) AS summary
FROM spike_owners
JOIN (
    SELECT actor, layer, phase, destination, seq, time
    FROM (SELECT actor, layer, phase, destination, peers < $few_peers AS is_cold FROM upload_spikes) AS spikes
    JOIN upload_events USING (actor, layer, phase, destination)
    QUALIFY bytes_out >= $evidence_share * avg(bytes_out) OVER (PARTITION BY is_cold, actor, destination)
) AS evidence USING (actor, layer, phase, destination)
