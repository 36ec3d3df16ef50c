/*
about = "Each call of a beacon."
suspects = "SELECT actor FROM beacons"
*/
SELECT seq, time, run_id, task, calls.destination AS host, calls.actor, process, rhythms.calls, interval_seconds, share_in_rhythm, earlier_runs,
       CASE WHEN is_crawl THEN 'low' ELSE 'medium' END AS severity, largest AS _size, process AS _traits, registrable_domain(calls.destination) AS _case,
       concat(calls.actor, ' called ', calls.destination, ' ', rhythms.calls, ' times, every ', interval_seconds, ' s; ',
              CAST(round(share_in_rhythm * 100) AS BIGINT), '% of the intervals keep that rhythm. ', earlier_runs,
              ' earlier runs used that destination with no finding.',
              CASE WHEN is_crawl THEN ' The replies are large and all differ, as when a site is read page by page.' END) AS summary
FROM beacons
JOIN rhythms ON rhythms.actor = beacons.actor AND rhythms.layer = beacons.layer AND rhythms.destination = beacons.destination
JOIN calls ON calls.actor = rhythms.actor AND calls.layer = rhythms.layer AND calls.destination = rhythms.destination AND calls.kind = rhythms.kind
