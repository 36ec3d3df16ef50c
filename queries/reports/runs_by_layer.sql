SELECT count(*) AS runs,
       count(*) FILTER (WHERE has_proxy AND NOT has_sensor) AS only_proxy,
       count(*) FILTER (WHERE has_sensor AND NOT has_proxy) AS only_sensor
FROM (
    SELECT bool_or(layer = 'proxy') AS has_proxy, bool_or(layer <> 'proxy') AS has_sensor
    FROM contacts
    WHERE run_id IS NOT NULL AND layer IN ('proxy', 'ebpf', 'vmm', 'network')
    GROUP BY run_id
)
