/*
about = "A run that uploads more than its task's budget. It needs no history."
suspects = "SELECT actor FROM budgets JOIN uploads ON peer_group = task GROUP BY actor, layer, budgets.bytes HAVING sum(uploads.bytes) > budgets.bytes"
*/
WITH over_budget AS MATERIALIZED (
    SELECT * FROM (
        SELECT actor, task, layer, sum(uploads.bytes) AS bytes, budgets.bytes AS budget,
               row_number() OVER (PARTITION BY actor ORDER BY layer_rank(layer)) AS place
        FROM budgets JOIN uploads ON peer_group = task
        GROUP BY actor, task, layer, budgets.bytes
        HAVING sum(uploads.bytes) > budgets.bytes
    )
    WHERE place = 1
)
SELECT seq, time, actor AS run_id, task, CAST(NULL AS VARCHAR) AS host, 'high' AS severity, 'budget' AS signal, actor AS subject, actor, layer,
       bytes AS bytes_out, bytes AS _size, task AS _traits,
       concat(actor, ' uploaded ', format_bytes(bytes), ' (', layer, ' layer), and the budget of ', task, ' is ', format_bytes(budget), '.') AS summary
FROM (SELECT *, avg(bytes_out) OVER (PARTITION BY actor) AS mean_bytes_out FROM over_budget JOIN upload_events USING (actor, layer)) AS evidence
WHERE evidence.bytes_out >= $evidence_share * mean_bytes_out
