-- name: settings_columns
target, concurrency, burst, interval, paused_until, snoozed_until, failures, cooldown_until, about

-- name: limit_settings
SELECT json_group_array(json_array({settings_columns}))
FROM jsonb_each(?) CROSS JOIN [limit_settings] ON target = value

-- name: all_limit_settings
SELECT json_group_array(json_array({settings_columns})) FROM [limit_settings]

-- name: limit_row
SELECT {settings_columns}, forget_at, wake_at, reopened FROM [limit_settings] WHERE target = ?

-- name: save_limit
INSERT OR REPLACE INTO [limit_settings] ({settings_columns}, forget_at, wake_at, reopened)
VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)

-- name: drop_limit
DELETE FROM [limit_settings] WHERE target = ?

-- name: limits_due
SELECT json_group_array(target) FROM (
    SELECT target FROM [limit_settings] WHERE wake_at <= ? ORDER BY wake_at LIMIT {REOPENED}
)

-- name: awaited_gates
-- The next gates in a range that lanes wait on.
SELECT json_group_array(gate) FROM (
    SELECT DISTINCT gate FROM [lanes] WHERE gate > ? AND gate < ? ORDER BY gate LIMIT ?
)

-- name: stragglers
-- How many holders of a gate's slots started before a time.
SELECT count(*) FROM [taken_slots] CROSS JOIN [jobs] ON seq = job
WHERE key = ? AND coalesce(started_at, 0) < ?

-- name: backlogs
SELECT json_group_array(json_array(json(gates), queued)) FROM (
    SELECT gates, count(*) AS queued FROM [jobs] INDEXED BY [jobs_ready]
    WHERE state = 'queued' AND lane GLOB '*]' GROUP BY gates
)
