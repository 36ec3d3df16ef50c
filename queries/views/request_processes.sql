/*
about = "The process behind each proxy request, where a sensor saw a connection from the same address and port at that time. Join it to `events` on `origin` and `seq`."
materialize = true
shortcut.sql = """
SELECT origin, seq, run_id, process, pid, seq AS sensor_seq, origin AS sensor_origin, phase AS sensor_phase
FROM events WHERE false"""
shortcut.unless = "SELECT seq FROM events WHERE layer = 'ebpf' AND src_port IS NOT NULL LIMIT 1"
[columns]
origin = "The request's ledger."
seq = "The request's record."
run_id = "The connection's run."
sensor_phase = "The connection's phase."
sensor_seq = "The sensor's record."
sensor_origin = "The ledger of the sensor's record."
*/
WITH
reports AS (
    SELECT * FROM events
    WHERE layer = 'ebpf' AND kind IN ('connection', 'counter') AND (process IS NOT NULL OR unbound_address) AND src_port IS NOT NULL
      AND coalesce(protocol, 'tcp') = 'tcp'
),
senders AS MATERIALIZED (
    SELECT src_ip AS client, CASE WHEN unbound_address THEN run_id END AS sharer FROM reports GROUP BY 1, 2
),
-- One second allows for clock skew. A port is free again only after its connection's last report.
both_layers AS (
    SELECT true AS is_report, src_ip, src_port, time - INTERVAL '1 second' AS time, origin, seq, run_id, attributed_by, node, process, pid, phase,
           coalesce(CASE WHEN coalesce(detail, '') NOT LIKE '%open' THEN end_time + INTERVAL '1 second' END, time + INTERVAL '1 day') AS until
    FROM reports
    UNION ALL
    SELECT false, src_ip, src_port, time, origin, seq, run_id, attributed_by, node, NULL AS process, NULL AS pid, phase, NULL AS until
    FROM (SELECT DISTINCT client FROM senders) JOIN events ON src_ip = client
    WHERE layer = 'proxy' AND kind IN ('http', 'connection') AND src_port IS NOT NULL
),
-- Ports are used again, so a request goes with the newest report before it. A join would pair it with all of them.
numbered AS (
    SELECT *, sum(CAST(is_report AS INT)) OVER (PARTITION BY src_ip, src_port ORDER BY time, is_report DESC, origin, seq) AS report_number
    FROM both_layers
),
paired AS (
    SELECT is_report, time, origin, seq, src_ip, run_id AS own_run, attributed_by, node AS own_node,
           first_value(named_struct('origin', origin, 'seq', seq, 'run', run_id, 'phase', phase, 'node', node, 'process', process,
                                    'pid', pid, 'until', until))
               OVER (PARTITION BY src_ip, src_port, report_number ORDER BY is_report DESC) AS report
    FROM numbered
)
SELECT origin, seq, report['run'] AS run_id, report['process'] AS process, report['pid'] AS pid, report['seq'] AS sensor_seq,
       report['origin'] AS sensor_origin, report['phase'] AS sensor_phase
FROM senders RIGHT JOIN paired ON client = src_ip AND sharer = report['run']
WHERE NOT is_report AND time <= report['until']
  AND (coalesce(own_run = report['run'], true) OR (sharer IS NOT NULL AND attributed_by = 'binding')) AND coalesce(own_node = report['node'], true)
