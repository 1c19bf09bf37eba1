-- name: first_of_line
SELECT job FROM [ordered_jobs] WHERE key = line.value ORDER BY due, place LIMIT 1

-- name: is_behind
-- Whether the job `seq` stands in a line, and is not its first.
EXISTS (
    SELECT 1 FROM (SELECT key AS value FROM [ordered_jobs] WHERE job = seq) line
    WHERE seq <> ({first_of_line})
)

-- name: first_in_line
SELECT (SELECT id FROM [jobs] WHERE seq = ({first_of_line})) FROM (SELECT ? AS value) line

-- name: join_lines
-- A job that is in its line already keeps its place. One whose timer fired late joins as of when it
-- was due. Any other goes to the back, even if the clock has stepped back.
-- item: seq key
INSERT OR IGNORE INTO [ordered_jobs] (key, due, job)
SELECT value->>{item.key}, iif(enqueued_at < run_at AND run_at < ?2, run_at, max(?2, coalesce(
    (SELECT max(due) FROM [ordered_jobs] WHERE key = value->>{item.key}), 0
))) AS joined, seq
FROM jsonb_each(?1) CROSS JOIN [jobs] ON seq = value->>{item.seq} ORDER BY joined, seq

-- name: leave_lines
WITH item (seq, finished) AS ({items})
DELETE FROM [ordered_jobs] WHERE place IN (
    SELECT place FROM item CROSS JOIN [ordered_jobs] ON job = seq WHERE finished OR due >= 0
)

-- name: stay_first
UPDATE [ordered_jobs] SET due = -1 WHERE job IN (SELECT value FROM jsonb_each(?))

-- name: open_lines
-- Makes a lane for the first job of each of these lines, if that job is queued and has none.
INSERT OR IGNORE INTO [lanes]
SELECT substr(lane, length(coalesce(reserved_for, '')) + 1), queue, name,
    coalesce(reserved_for, ''), '', priority, (SELECT turn + 1 FROM [meta]), seq
FROM jsonb_each(?) line CROSS JOIN [jobs] ON seq = ({first_of_line})
WHERE state = 'queued' AND phase IN {ATTEMPT_PHASES};
UPDATE [meta] SET turn = turn + 1
