-- Pages of jobs in order of arrival, and searches in them.

-- name: first_on_page
seq > :low AND seq < :high ORDER BY seq {order} LIMIT :most

-- name: page
-- The seqs of a page, merged from the first jobs of each group that matches. The index of queued
-- jobs is not in order of arrival, so where it is longer than the range, the table is read instead.
wanted AS MATERIALIZED (
    SELECT state, queue, name, jobs FROM ({all_counts})
    WHERE jobs > 0 AND (:names IS NULL OR name IN (SELECT value FROM jsonb_each(:names)))
        AND (:queues IS NULL OR queue IN (SELECT value FROM jsonb_each(:queues)))
        AND (:states IS NULL OR state IN (SELECT value FROM jsonb_each(:states)))
), backlog (is_long) AS (
    SELECT total(jobs) > min(:high, (SELECT max(seq) FROM [jobs])) - :low - 1
    FROM wanted WHERE state = 'queued'
), firsts (seqs) AS (
    SELECT (SELECT jsonb_group_array(seq) FROM (
        SELECT seq FROM (SELECT 1) CROSS JOIN {others_by_state}
        WHERE (job.parent IS NULL) = top.value AND {first_on_page}
    )) FROM wanted c, jsonb_each(iif(:top_level, '[1]', '[0, 1]')) top
    UNION ALL
    SELECT (SELECT jsonb_group_array(seq) FROM (
        SELECT seq FROM {ready_anywhere} AND queue = c.queue AND name = c.name
            AND (NOT :top_level OR parent IS NULL) AND {first_on_page}
    )) FROM backlog, wanted c WHERE c.state = 'queued' AND NOT is_long
    UNION ALL
    SELECT (SELECT jsonb_group_array(seq) FROM (
        SELECT seq FROM [jobs] NOT INDEXED WHERE state = 'queued' AND {in_wanted_group}
            AND {first_on_page}
    )) FROM backlog WHERE is_long
    UNION ALL
    SELECT jsonb_group_array(seq) FROM [jobs] INDEXED BY [jobs_claimed]
    WHERE claimed AND state = 'running' AND {in_wanted_group}
), page AS MATERIALIZED (
    SELECT value AS seq FROM firsts, jsonb_each(seqs) WHERE {first_on_page}
)

-- name: in_wanted_group
(+state, +queue, +name) IN (SELECT state, queue, name FROM wanted)
    AND (NOT :top_level OR parent IS NULL)

-- name: matching
WITH {page}
SELECT json_group_array(json_array(seq, (SELECT id FROM [jobs] WHERE seq = page.seq))) FROM page

-- name: weighed
-- The seqs of a page, and the bytes of each job's `fields`.
WITH {page}
SELECT json_array(json_group_array(page.seq), json_group_array({bytes}))
FROM page {with_columns}

-- name: with_columns
-- SQLite skips an outer join if none of its columns is used.
LEFT JOIN [jobs] job ON job.seq = page.seq LEFT JOIN [inputs] ON [inputs].job = page.seq

-- name: candidates
-- The fields of `Candidate`, in order. The inner `LIMIT` has each job's text made only once.
SELECT json_group_array(json_array(
    page.seq, id, name, kind, state, phase, reason, finished_at,
    iif(:with_gates AND gates IS NOT NULL,
        (SELECT json_group_array(value->>{Gate.key}) FROM jsonb_each(gates)), NULL) -> '$',
    {documents}
)) FROM (
    SELECT seq FROM (
        SELECT page.seq, lower(concat_ws(' ', {fields})) AS text
        FROM (SELECT value AS seq FROM jsonb_each(:seqs)) page {with_columns} LIMIT -1 OFFSET 0
    ) WHERE {has_clues}
) page {with_columns}
WHERE (:since IS NULL OR enqueued_at >= :since) AND (:until IS NULL OR enqueued_at < :until)
