/*
about = "The slots whose values from replies join to a credential or an encoded document."
materialize = true
*/
SELECT actor, destination, slot
FROM (
    SELECT actor, destination, slot, assess_values(array_agg(struct(time, seq, position, counter, value))) AS found
    FROM all_values WHERE from_reply GROUP BY 1, 2, 3
)
WHERE found['credential'] IS NOT NULL OR (found['disguised'] AND found['reads_like'] IS NOT NULL AND NOT found['structured'])
