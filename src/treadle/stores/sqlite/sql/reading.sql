-- name: records
-- The fields of `Record`, in order. Documents can be large, so these come row by row.
SELECT job.id, name, kind, queue, priority, state, phase, reason, attempts, crashes, suspicion,
    worker, claimed, enqueued_at, run_at, started_at, finished_at, job.parent, job.root, step,
    optional, ends_run, expansion_id, size, pending, upstreams, gates, history,
    iif(octet_length(payload) > ?2, ?3, payload), options, iif(octet_length(plan) > ?2, ?3, plan),
    iif(octet_length(result) > ?2, ?3, result), error, progress, logs, reserved_for, protection,
    cancelling
FROM jsonb_each(?1) CROSS JOIN [jobs] job ON job.id = value CROSS JOIN [inputs] ON job = seq

-- name: endings
-- The fields of `Ending`, in order. A result of over 64 KiB is given as `true`, and the caller then
-- fetches it with `result_of`.
SELECT json_group_array(json_array(
    job.id, name, kind, state, reason, step, json(iif(optional, 'true', 'false')),
    json(iif(ends_run, 'true', 'false')), finished_at,
    iif(octet_length(result) > ?2, NULL, iif(octet_length(result) > 65536, json('true'), result)),
    error, coalesce(octet_length(result), 0), queue
)) FROM jsonb_each(?1) CROSS JOIN [jobs] job ON job.id = value

-- name: result_of
SELECT result FROM [jobs] WHERE id = ?

-- name: others_by_state
-- The jobs that the row `c` of `counts` stands for, if they are neither queued nor running.
[jobs] job INDEXED BY [jobs_by_state] ON job.state <> 'queued' AND job.state <> 'running'
    AND job.state = c.state AND job.queue = c.queue AND job.name = c.name

-- name: count_steps
SELECT json_group_object(state, jobs) FROM (
    SELECT state, count(*) AS jobs FROM [jobs] WHERE id > ?1 || '.' AND id < ?1 || '/'
    GROUP BY +state
)

-- name: find_steps
SELECT json_group_array(id) FROM (
    SELECT id FROM [jobs] INDEXED BY [jobs_by_id]
    WHERE id > ?1 || '.' AND id < ?1 || '/' AND state IN (SELECT value FROM jsonb_each(?2))
    ORDER BY +seq LIMIT ?3
)

-- name: ahead
SELECT count(*) FROM (
    SELECT 1 FROM [jobs] job
    CROSS JOIN [subqueues] c ON c.queue = job.queue AND c.reserved_for = ''
    CROSS JOIN [jobs] other INDEXED BY [jobs_ready] ON other.state = 'queued'
        AND other.queue = c.queue AND other.name = c.name AND other.lane = ''
        AND other.priority >= job.priority
        AND (other.priority > job.priority OR other.seq < job.seq)
    WHERE job.id = ? LIMIT {MOST_AHEAD}
)

-- name: all_counts
SELECT state, queue, name, jobs FROM [counts]
UNION ALL
SELECT 'queued', queue, name, sum(jobs) FROM [subqueues] GROUP BY queue, name
UNION ALL
SELECT 'running', queue, name, count(*) FROM [jobs] INDEXED BY [jobs_claimed]
WHERE claimed AND state = 'running' GROUP BY queue, name

-- name: counts
SELECT json_group_array(json_array(queue, name, state, jobs))
FROM (SELECT * FROM ({all_counts}) WHERE jobs > 0 ORDER BY state, queue, name)

-- name: activity
SELECT json_group_array(json_array(minute, state, jobs)) FROM (
    SELECT minute, state, sum(jobs) AS jobs FROM [activity] WHERE minute >= ?
    GROUP BY minute, state ORDER BY minute, state
)

-- name: activity_by_name
SELECT json_group_array(json_array(name, state, jobs)) FROM (
    SELECT name, state, sum(jobs) AS jobs FROM [activity] WHERE minute >= ? AND name <> ''
    GROUP BY name, state ORDER BY name, state
)

-- name: last_finished
SELECT json_group_array(id) FROM (
    SELECT id FROM [jobs] INDEXED BY [jobs_finished]
    WHERE state = ? AND finished_at IS NOT NULL AND parent IS NULL
    ORDER BY finished_at DESC, id DESC LIMIT ?
)

-- name: longest_waiting
SELECT id FROM {ready_anywhere} AND queue = ? ORDER BY max(run_at, enqueued_at), seq LIMIT 1

-- name: ids_starting
SELECT json_group_array(id) FROM (
    SELECT id FROM [jobs] WHERE id >= ?1 AND id < ?1 || '~' ORDER BY id LIMIT ?2
)
