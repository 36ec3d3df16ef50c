/*
about = "`all_values`, without those that a server gave the run in a reply. One that is a file or a credential stays: the run may have read it from one host and sent it to another."
*/
SELECT all_values.*
FROM forwarded_slots AS forwarded
RIGHT JOIN all_values ON forwarded.actor = all_values.actor AND forwarded.destination = all_values.destination AND forwarded.slot = all_values.slot
WHERE from_reply IS NOT TRUE OR forwarded.actor IS NOT NULL
