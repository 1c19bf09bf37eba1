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

-- name: insert_ordinary
WITH item (id, name, kind, queue, priority, reserved_for, now) AS ({items})
INSERT INTO [jobs]
    (id, name, kind, queue, priority, reserved_for, enqueued_at, run_at, state, phase, lane)
SELECT *, now, 'queued', 'run', coalesce(reserved_for, '') FROM item WHERE true
ON CONFLICT (id) DO NOTHING

-- name: insert_ordinary_inputs
WITH item (id, options, payload) AS ({items})
INSERT INTO [inputs] (job, options, payload)
SELECT (SELECT seq FROM [jobs] WHERE id = item.id), options, payload FROM item WHERE true
ON CONFLICT DO NOTHING

-- name: announce_ordinary
-- Adds the jobs that follow the seq :before to their subqueues and to the events. Setting a
-- subqueue's first job also writes to an index, so that is done only if it changes.
INSERT INTO [subqueues] SELECT queue, name, lane, 0, priority, seq, false FROM [jobs]
WHERE seq > :before ON CONFLICT DO UPDATE SET priority = excluded.priority, head = excluded.head
WHERE head IS NULL OR priority < excluded.priority;
INSERT INTO [subqueues] SELECT queue, name, lane, 1, priority, seq, false FROM [jobs]
WHERE seq > :before ON CONFLICT DO UPDATE SET jobs = jobs + 1;
INSERT INTO [event_batches] VALUES ({last_event} + 1, :now, (
    SELECT json_group_array(json_array('enqueued', kind, id, name, 0, NULL, NULL, NULL))
    FROM [jobs] WHERE seq > :before
))
