/*
about = "`sent_values` with their series. The empty series has only those that look like data."
materialize = true
*/
SELECT sent_values.*, series FROM used_slots JOIN sent_values USING (actor, destination, slot) WHERE telling OR series <> ''
