/*
about = "`proxied`, summed for each actor."
materialize = true
*/
SELECT actor, sum(requests) AS requests, min(first_time) AS first_time, coalesce(sum(sent), 0) AS sent, sum(received) AS received,
       bool_or(lacks_size) AS lacks_size, bool_or(refused_upload) AS refused_upload
FROM proxied GROUP BY 1
