-- How many of `task_runs` are in `actors.sql`. Traffic is read only if some did not start in the window.
WITH others AS MATERIALIZED (SELECT id FROM task_runs WHERE NOT starts_inside)
SELECT (SELECT count(*) FROM task_runs WHERE starts_inside)
     + (SELECT count(DISTINCT actor) FROM others JOIN window_contacts ON actor = id) AS count
