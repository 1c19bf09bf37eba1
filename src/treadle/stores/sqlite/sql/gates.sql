-- name: gate_levels
-- For each key: the slots taken, when its bucket is full and by which interval, and whether any
-- lane waits on it.
SELECT json_group_array(json_array(
    keys.value,
    (SELECT count(*) FROM [taken_slots] WHERE key = keys.value),
    coalesce((SELECT full_at FROM [throttles] WHERE key = keys.value), 0),
    (SELECT interval FROM [throttles] WHERE key = keys.value),
    EXISTS (SELECT 1 FROM [lanes] WHERE gate = keys.value)
)) FROM jsonb_each(?) keys

-- name: waiting_ranks
WITH {first_waiting}
SELECT json_group_array(json_array(
    gate, json_array(queue, name, reserved_for), json_array(-priority, turn, head)
)) FROM first

-- name: take_slots
INSERT OR IGNORE INTO [taken_slots] (key, holder, job, size) {items}

-- name: slots_of
-- The key of each slot that these jobs hold. The WHERE skips the search if no slot is taken.
SELECT json_group_array(slot.key) FROM jsonb_each(?) CROSS JOIN [taken_slots] slot ON job = value
WHERE (SELECT 1 FROM [taken_slots])

-- name: free_slots
DELETE FROM [taken_slots] WHERE job IN (SELECT value FROM jsonb_each(?))

-- name: holders_of
SELECT json_group_array(holder) FROM [taken_slots] WHERE key = ?

-- name: free_slot
DELETE FROM [taken_slots]
WHERE key = ? AND job = (SELECT seq FROM [jobs] WHERE id = ?) AND holder = ?

-- name: save_throttles
WITH item (key, size, full_at, interval, awaited) AS ({items})
INSERT OR REPLACE INTO [throttles]
SELECT key, size, full_at, full_at - (size - 1) * interval,
    awaited OR EXISTS (SELECT 1 FROM [lanes] WHERE gate = item.key), interval
FROM item

-- name: throttles_due
SELECT json_group_array(key) FROM (
    SELECT key FROM [throttles] WHERE awaited AND opens_at <= ? ORDER BY opens_at LIMIT ?
)

-- name: throttles_served
UPDATE [throttles] SET awaited = 0 WHERE key IN (SELECT value FROM jsonb_each(?))

-- name: gates
SELECT * FROM (
    SELECT key, max(size), json_group_array((SELECT id FROM [jobs] WHERE seq = job)), NULL
    FROM [taken_slots] GROUP BY key
    UNION ALL
    SELECT key, size, '[]', opens_at FROM [throttles] WHERE opens_at > :now
)
WHERE :keys IS NULL OR key IN (SELECT value FROM jsonb_each(:keys)) ORDER BY key LIMIT :most
