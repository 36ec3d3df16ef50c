-- The table `window_contacts`. Sizes are DOUBLE, so that no sum of them overflows.
SELECT actor, run_id, destination, dst_port, layer, first_time, requests AS events, denied, CAST(bytes_out AS DOUBLE) AS bytes_out
FROM counted_traffic
