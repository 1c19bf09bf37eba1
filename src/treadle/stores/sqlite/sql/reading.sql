-- name: records
-- The fields of `Record`, in order. Documents can be large, so these come row by row.
SELECT job.id, name, kind, queue, priority, state, phase, reason, attempts, crashes, worker,
    claimed, enqueued_at, run_at, started_at, finished_at, job.parent, job.root, step, optional,
    ends_run, brood, size, pending, upstreams, gates, history, payload, options, plan, result,
    error, progress, logs
FROM jsonb_each(?) CROSS JOIN [jobs] job ON job.id = value

-- name: endings
-- The fields of `Ending`, in order. A large result is left out, as true, for `result_of`.
SELECT json_group_array(json_array(
    job.id, name, kind, state, reason, step, json(iif(optional, 'true', 'false')),
    json(iif(ends_run, 'true', 'false')), finished_at,
    iif(octet_length(result) > 65536, json('true'), result), error
)) FROM jsonb_each(?) CROSS JOIN [jobs] job ON job.id = value

-- name: result_of
SELECT result FROM [jobs] WHERE id = ?

-- name: matching
-- Each state, queue and name is one run of the index in order of arrival; the page is their merge.
SELECT json_group_array(json_array(seq, id)) FROM (
    SELECT job.seq, job.id FROM [counts] c CROSS JOIN [jobs] job ON job.seq IN (
        SELECT seq FROM [jobs] INDEXED BY [jobs_by_state]
        WHERE state = c.state AND queue = c.queue AND name = c.name AND seq {beyond} :cursor
            AND (NOT :top_level OR parent IS NULL)
        ORDER BY seq {order} LIMIT :most
    )
    WHERE c.jobs > 0 AND c.name = coalesce(:name, c.name) AND c.queue = coalesce(:queue, c.queue)
        AND (:states IS NULL OR c.state IN (SELECT value FROM jsonb_each(:states)))
    ORDER BY job.seq {order} LIMIT :most
)

-- name: tally
SELECT json_group_object(state, jobs) FROM (
    SELECT state, count(*) AS jobs FROM [jobs] WHERE id > ?1 || '.' AND id < ?1 || '/'
    GROUP BY +state
)

-- name: children
SELECT json_group_array(id) FROM (
    SELECT id FROM [jobs] INDEXED BY [jobs_by_id]
    WHERE id > ?1 || '.' AND id < ?1 || '/' AND state IN (SELECT value FROM jsonb_each(?2))
    ORDER BY +seq LIMIT ?3
)

-- name: ahead
SELECT count(*) FROM (
    SELECT 1 FROM [jobs] job
    CROSS JOIN [counts] c ON c.state = 'queued' AND c.queue = job.queue
    CROSS JOIN [jobs] other INDEXED BY [jobs_ready] ON other.state = 'queued'
        AND other.queue = c.queue AND other.name = c.name AND other.lane = ''
        AND other.priority >= job.priority AND (other.priority > job.priority OR other.seq < job.seq)
    WHERE job.id = ? LIMIT ?
)

-- name: counts
SELECT json_group_array(json_array(queue, name, state, jobs)) FROM [counts] WHERE jobs > 0

-- name: activity
SELECT json_group_array(json_array(minute, state, jobs)) FROM [activity]

-- name: gates
SELECT * FROM (
    SELECT key, max(size), json_group_array(job), NULL FROM [slots] GROUP BY key
    UNION ALL
    SELECT key, size, '[]', opens_at FROM [throttles] WHERE opens_at > :now
)
WHERE :keys IS NULL OR key IN (SELECT value FROM jsonb_each(:keys)) ORDER BY key LIMIT :most

-- name: events
SELECT seq, time, facts FROM [events] WHERE seq >= ? ORDER BY seq LIMIT 1

-- name: event_bounds
SELECT trimmed, coalesce((SELECT max(seq) FROM [events]), trimmed) FROM [meta]
