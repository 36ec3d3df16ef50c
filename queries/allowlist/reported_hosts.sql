-- For the findings in `cited` that name no host or no actor, those of the events that they cite.
SELECT DISTINCT cited.rule, coalesce(cited.host, traffic.host, traffic.dst_ip) AS host, traffic.actor
FROM cited JOIN traffic ON traffic.seq = cited.seq
WHERE coalesce(cited.host, traffic.host, traffic.dst_ip) IS NOT NULL
