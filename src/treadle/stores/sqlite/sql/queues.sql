-- name: queues
SELECT name, paused, concurrency FROM [queue_settings] ORDER BY name

-- name: pause_queue
INSERT INTO [queue_settings] (name, paused) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET paused = ?2

-- name: limit_queue
INSERT INTO [queue_settings] (name, concurrency) VALUES (?1, ?2) ON CONFLICT DO UPDATE
    SET concurrency = ?2

-- name: any_limited
SELECT EXISTS (
    SELECT 1 FROM jsonb_each(?) CROSS JOIN [queue_settings] ON name = value
    WHERE concurrency IS NOT NULL
)
