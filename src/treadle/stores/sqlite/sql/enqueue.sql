-- Inserting jobs, and their unique keys.

-- name: holds_key
CASE unique_key->>{Unique.mode}
    WHEN 'idempotent' THEN finished_at IS NULL
        OR state IN ('succeeded', 'failed') AND finished_at + (unique_key->>{Unique.window}) > :now
    WHEN 'leading' THEN enqueued_at + (unique_key->>{Unique.window}) > :now
    WHEN 'trailing' THEN finished_at IS NULL AND token = 0 AND request IS NULL
    ELSE false
END

-- name: arrivals
-- The last seq, and those of these ids that are stored already.
SELECT ({last_seq}), json_group_array(value)
FROM jsonb_each(?) CROSS JOIN [jobs] job ON job.id = value

-- name: key_holders
SELECT json_group_object(value, json_array(job.id, enqueued_at)) FROM jsonb_each(:keys)
CROSS JOIN [unique_keys] taken ON taken.key = value CROSS JOIN [jobs] job ON job.id = taken.job
WHERE {holds_key}

-- name: take_keys
INSERT OR REPLACE INTO [unique_keys] SELECT key, value FROM jsonb_each(?)

-- name: requests_and_keys
-- For each of these jobs that exists, its last request and any idempotency key.
SELECT json_group_object(value, json_array(
    request, iif(unique_key->>{Unique.mode} = 'idempotent', unique_key->>{Unique.key}, NULL)
)) FROM jsonb_each(?) CROSS JOIN [jobs] job ON job.id = value

-- name: last_seq
SELECT coalesce(max(seq), 0) FROM [jobs]

-- name: insert_rows
INSERT INTO [jobs] (
    seq, id, name, kind, queue, priority, state, phase, lane, run_at, expires_in, deadline, wake_at,
    gates, unique_key, parent, root, step, optional, ends_run, blockers, reserved_for, enqueued_at
) {items}

-- name: insert_inputs
INSERT INTO [inputs] (job, dependents, options, upstreams, payload) {items}
