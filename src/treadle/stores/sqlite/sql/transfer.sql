-- Whole records, for a copy. Each export goes on after a `cursor` that it gave, or else null.

-- name: export_jobs
SELECT seq AS cursor, job.*, input.*, line.place, line.due AS joined_at,
    (SELECT json_group_array(json_array(key, holder, size)) FROM [taken_slots] slot
        WHERE slot.job = seq HAVING count(*)) AS slots,
    EXISTS (SELECT 1 FROM [unique_keys] taken
        WHERE taken.key = unique_key->>{Unique.key} AND taken.job = id) AS took_key,
    EXISTS (SELECT 1 FROM [output] WHERE root = id) AS has_output
FROM [jobs] job CROSS JOIN [inputs] input ON input.job = seq
LEFT JOIN [ordered_jobs] line ON line.job = seq
WHERE seq > coalesce(?, 0) ORDER BY seq

-- name: export_documents
SELECT rowid AS cursor, * FROM [documents] WHERE rowid > coalesce(?, 0) ORDER BY rowid

-- name: export_limits
SELECT target AS cursor, * FROM [limit_settings] WHERE target > coalesce(?, '') ORDER BY target

-- name: export_buckets
SELECT key AS cursor, * FROM [throttles] WHERE key > coalesce(?, '') ORDER BY key

-- name: activity_in
SELECT name, state, jobs FROM [activity] WHERE minute = ? AND name <> ''

-- name: stopping_workers
SELECT json_group_array(id) FROM [worker_leases] WHERE stopping

-- name: is_in_use
SELECT EXISTS (SELECT 1 FROM [jobs]) OR EXISTS (SELECT 1 FROM [documents])
    OR EXISTS (SELECT 1 FROM [worker_leases]) OR EXISTS (SELECT 1 FROM [queue_settings])
    OR EXISTS (SELECT 1 FROM [limit_settings])

-- name: tables_with_contents
SELECT json_group_array(name) FROM sqlite_schema
WHERE type = 'table' AND name GLOB ?1 || '.*' AND name <> ?1 || '.meta'

-- name: empty_table
DELETE FROM "{table}"

-- name: import_jobs
INSERT INTO [jobs] (lane, wake_at, history, unique_key, gates, {columns}) {items}

-- name: import_inputs
INSERT INTO [inputs] (job, payload, options, plan, upstreams, dependents) {items}

-- name: import_lines
INSERT INTO [ordered_jobs] (place, key, due, job) {items}

-- name: import_limits
INSERT OR REPLACE INTO [limit_settings] ({settings_columns}, forget_at, wake_at) {items}

-- name: import_buckets
INSERT INTO [throttles] (key, size, full_at, opens_at, interval, awaited)
SELECT *, false FROM ({items})

-- name: import_output
WITH item (root, position, job, step, body, of_existing_step) AS ({items})
INSERT INTO [output] SELECT root, position, job, step, body FROM item

-- name: import_activity
{add_activity}

-- name: skip_positions
UPDATE [meta] SET position = max(position, ?)
