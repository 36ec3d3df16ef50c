-- What one run changed at known APIs, the sensitive first.
SELECT service, operation, target, risk = 'sensitive' AS is_sensitive, has_left, sum(requests) AS requests
FROM writes GROUP BY 1, 2, 3, 4, 5 ORDER BY is_sensitive DESC, min(first_time), 1, 2, 3
