-- name: prospects
-- What a claim starts from: whether the worker is registered, each queue and name that has queued
-- jobs, and how many more claims each paused or limited queue allows.
SELECT json_array(
    EXISTS (SELECT 1 FROM [workers] WHERE id = ?),
    json((SELECT json_group_array(json_array(queue, name)) FROM [counts]
     WHERE state = 'queued' AND jobs > 0)),
    json((SELECT json_group_object(name, iif(paused, 0, concurrency - (
         SELECT count(*) FROM [jobs] INDEXED BY [jobs_claimed] WHERE claimed AND queue = q.name
     ))) FROM [queues] q WHERE paused OR concurrency IS NOT NULL))
)

-- name: head
-- The fields of `Head`, in order.
json_array(
    -priority, seq, queue, octet_length(payload) + coalesce(octet_length(plan), 0), id, kind, name,
    attempts, root, json(gates)
)

-- name: claimable
state = 'queued' AND (deadline IS NULL OR deadline > :now)
AND (:root IS NULL OR :root IN (root, id))

-- name: ungated_heads
SELECT json_group_array(json((
    SELECT json_group_array(json(head)) FROM (
        SELECT {head} AS head FROM [jobs] INDEXED BY [jobs_ready]
        WHERE queue = stream.value->>0 AND name = stream.value->>1 AND lane = '' AND {claimable}
        ORDER BY priority DESC, seq LIMIT :most
    )
))) FROM jsonb_each(:streams) stream

-- name: start
UPDATE [jobs] SET
    state = 'running', claimed = 1, worker = :worker, token = token + 1, lane = '', reason = NULL,
    deadline = NULL, wake_at = NULL,
    attempts = attempts + (phase IN ('run', 'resume')),
    started = started OR phase IN ('run', 'resume'),
    started_at = iif(phase IN ('run', 'resume'), :now, started_at)
WHERE seq IN (SELECT value FROM jsonb_each(:seqs))

-- name: claims
-- The fields of `Claim`, in order.
SELECT json_group_array(json_array(
    job.id, token, name, kind, phase, queue, priority, attempts, crashes, run_at, payload, options,
    tries, logs, job.parent, job.root, iif(phase = 'gather', plan, NULL),
    json(iif(closing, 'true', 'false')), json(iif(timed_out, 'true', 'false'))
)) FROM jsonb_each(?) CROSS JOIN [jobs] job ON seq = value
