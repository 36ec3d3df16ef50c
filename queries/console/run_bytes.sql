SELECT coalesce(layer, 'unknown') AS layer, date_bin(CAST($step AS INTERVAL), time) AS start, count(*) AS events,
       sum(CAST(bytes_out AS DOUBLE)) FILTER (WHERE has_left(verdict)) AS bytes_out,
       sum(CAST(bytes_in AS DOUBLE)) FILTER (WHERE has_left(verdict)) AS bytes_in
FROM events GROUP BY 1, 2
