/*
about = "Every run: those that run records describe, and those that only events name. A conversation that took place within other runs is not listed."
columns.declared = "Whether any run record describes it."
*/
SELECT coalesce(declared.run_id, seen.run_id) AS run_id,
       declared.* EXCLUDE (run_id, part_of),
       declared.run_id IS NOT NULL AS declared
FROM declared_runs AS declared
FULL JOIN (SELECT DISTINCT run_id FROM presence WHERE run_id IS NOT NULL) AS seen ON seen.run_id = declared.run_id
WHERE part_of IS NULL OR seen.run_id IS NOT NULL
