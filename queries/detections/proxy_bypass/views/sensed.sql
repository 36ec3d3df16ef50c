/*
about = "Each report of a connection or a counter from a sensor or a firewall."
*/
SELECT * FROM traffic WHERE kind IN ('connection', 'counter') AND layer IN ('ebpf', 'vmm', 'network')
