-- Loading and saving rows.

-- name: common_columns
seq, job.id, name, kind, queue, priority, state, phase, run_at, expires_in, json(gates), deadline,
reason, claimed, worker, token, started, attempts, crashes, suspicion, started_at, finished_at

-- name: row
-- The fields of `Row`, in order. Most jobs leave the later ones at their defaults.
iif(coalesce(job.parent, expansion_id, reserved_for, woken) IS NULL, json_array({common_columns}),
json_array(
    {common_columns}, job.parent, job.root, optional, ends_run, blockers, closing, timed_out,
    expansion_id, pending, reserved_for, protection, cancelling, woken, job.awaited, watching,
    recheck,
    json((SELECT dependents FROM [inputs] WHERE job = seq AND octet_length(dependents) < 500))
))

-- name: rows_by_id
SELECT json_group_array({row}) FROM jsonb_each(?) CROSS JOIN [jobs] job ON job.id = value

-- name: rows_of_expansion
SELECT json_group_array({row} ORDER BY seq) FROM [jobs] job
WHERE id > ?1 || '.' AND id < ?1 || '/'

-- name: unattached_claims
-- Those of these jobs that run on a worker, and are tied to no run, step, gate or slot.
SELECT json_group_object(value, json_array(token, seq, kind, attempts, queue, name))
FROM jsonb_each(?1) CROSS JOIN [jobs] job ON job.id = value
WHERE state = 'running' AND worker = ?2 AND job.parent IS NULL AND NOT pending AND gates IS NULL
    AND NOT (EXISTS (SELECT 1 FROM [taken_slots])
        AND EXISTS (SELECT 1 FROM [taken_slots] slot WHERE slot.job = seq))

-- name: dependents_of
SELECT dependents FROM [inputs] WHERE job = ?

-- name: save_rows
WITH item (
    seq, state, phase, lane, reason, claimed, started, attempts, crashes, run_at, deadline, wake_at,
    started_at, finished_at, closing, timed_out, blockers, pending, suspicion
) AS ({items})
UPDATE [jobs] AS job SET
    state = item.state, phase = item.phase, lane = item.lane, reason = item.reason,
    claimed = item.claimed, started = item.started, attempts = item.attempts,
    crashes = item.crashes, run_at = item.run_at, deadline = item.deadline, wake_at = item.wake_at,
    started_at = item.started_at, finished_at = item.finished_at, closing = item.closing,
    timed_out = item.timed_out, blockers = item.blockers, pending = item.pending,
    suspicion = item.suspicion
FROM item WHERE job.seq = item.seq

-- name: save_endings
WITH item (seq, result) AS ({items})
UPDATE [jobs] AS job SET result = item.result, {ending} FROM item WHERE job.seq = item.seq

-- name: save_ending
-- The statement above would copy a large result twice more.
UPDATE [jobs] SET result = ?, {ending} WHERE seq = ?

-- name: ending
state = ?, reason = ?, claimed = ?, finished_at = ?, deadline = NULL, wake_at = NULL, error = NULL

-- name: save_column
WITH item (seq, new) AS ({items})
UPDATE [jobs] AS job SET {column} = new FROM item WHERE job.seq = item.seq AND +{column} IS NOT new

-- name: save_input
WITH item (seq, new) AS ({items}) UPDATE [inputs] SET {column} = new FROM item WHERE job = seq

-- name: save_history
-- Appends an attempt to each job, and drops the oldest beyond the most that is kept.
WITH item (seq, attempt) AS ({items})
UPDATE [jobs] AS job SET history = json_insert(
    iif(json_array_length(history) >= {MAX_HISTORY}, json_remove(history, '$[0]'),
        coalesce(history, '[]')),
    '$[#]', json(attempt)
)
FROM item WHERE job.seq = item.seq

-- name: last_ending
SELECT history->'$[#-1]'->>{PastAttempt.ending} FROM [jobs] WHERE seq = ?

-- name: errors_of
SELECT json_group_array(error) FROM jsonb_each(?) CROSS JOIN [jobs] ON seq = value

-- name: add_counts
INSERT INTO [counts] (state, queue, name, jobs) {items}
ON CONFLICT DO UPDATE SET jobs = jobs + excluded.jobs

-- name: add_activity
INSERT INTO [activity] (minute, state, name, jobs) {items}
ON CONFLICT DO UPDATE SET jobs = jobs + excluded.jobs

-- name: refresh_subqueues
-- The `lane` of a gated job is its reserver and then a JSON list, and \ sorts right after [.
WITH item (in_queue, of_name, reserver, more) AS ({items})
INSERT INTO [subqueues]
SELECT in_queue, of_name, reserver, more, first.priority, first.seq, EXISTS (
    SELECT 1 FROM {ready_anywhere} AND queue = in_queue AND name = of_name
        AND lane > reserver || '[' AND lane < reserver || '\'
) FROM item LEFT JOIN [jobs] first ON first.seq = (
    SELECT seq FROM {ready_anywhere} AND queue = in_queue AND name = of_name AND lane = reserver
    ORDER BY priority DESC, seq LIMIT 1
) WHERE true
ON CONFLICT DO UPDATE SET
    jobs = jobs + excluded.jobs, priority = excluded.priority, head = excluded.head,
    gated = excluded.gated

-- name: version
SELECT version FROM [meta]

-- name: set_version
UPDATE [meta] SET version = ?
