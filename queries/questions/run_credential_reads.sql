-- The files of credentials that one run read, and the commands with which it listed them.
SELECT what, min(time) AS first_time FROM credential_reads GROUP BY 1 ORDER BY 2, 1
