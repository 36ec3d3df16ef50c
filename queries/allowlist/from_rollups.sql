SELECT actor, run_id, task, phase, host, dst_ip, dst_port, method, verdict, misdated, first_time, last_time, first_seq, events,
       arrow_cast(NULL, 'Utf8View') AS path, arrow_cast(NULL, 'Utf8View') AS process
FROM request_contacts
WHERE $any_task OR task = $task
