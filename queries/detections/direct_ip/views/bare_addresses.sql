/*
about = "The public addresses that each actor went to with no name."
materialize = true
*/
SELECT * FROM visits WHERE parse_ip(destination) IS NOT NULL AND NOT is_private_ip(destination) AND NOT is_metadata(destination)
