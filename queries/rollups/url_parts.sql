/*
about = "Each distinct value in a run's URLs that no protocol explains, as `url_values` finds them."
by_run = true
[columns]
destination = "The host, or `*.` and its domain if the host carries data."
place = "Where in the URL it was: the `slot` of `url_values`."
value = "The value, or its marker if it was masked."
telling = "Whether it looks like encoded or running text."
paged_path = "The path, if the parameter is named as paging cursors are."
characters = "Its length as sent."
is_masked = "Whether it was always masked."
first_seq = "The record of the first event."
position = "Its place among the values of its URL."
counter = "A number in the same URL that may order pieces."
has_left = "Whether any request that had it was let through."
from_reply = "Whether the run had it from a reply. NULL where replies were not seen."
*/
SELECT run_id, client, slot, part['destination'] AS destination, part['slot'] AS place, part['value'] AS value, part['telling'] AS telling,
       min(part['paged_path']) AS paged_path, min(part['characters']) AS characters, bool_and(part['masked']) AS is_masked,
       min(time) AS first_time, max(time) AS last_time, earliest(seq, time) AS first_seq,
       min(part['position']) AS position, min(part['counter']) AS counter, bool_or(has_left(verdict)) AS has_left,
       bool_and(part['from_reply']) AS from_reply
FROM (
    SELECT run_id, time, seq, verdict, client, slot,
           unnest(url_values(method, coalesce(host, dst_ip), path, query, userinfo, bytes_in, from_reply)) AS part
    FROM client_events
    WHERE kind IN ('http', 'connection', 'tool_call')
)
GROUP BY 1, 2, 3, 4, 5, 6, 7
