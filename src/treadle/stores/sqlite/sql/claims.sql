-- name: empty_set
-- This and the next are for `Session.keep`.
CREATE TEMP TABLE IF NOT EXISTS {table} (member TEXT PRIMARY KEY) WITHOUT ROWID;
DELETE FROM temp.{table}

-- name: change_set
INSERT INTO temp.{table} SELECT value FROM jsonb_each(?);
DELETE FROM temp.{table} WHERE member IN (SELECT value FROM jsonb_each(?))

-- name: is_served
-- Whether the claim may take jobs of the subqueue `s`. A plus sign keeps SQLite from going
-- through the set, which may be large, instead of through the subqueues.
{in_served_queue} AND +s.name IN temp.served_names
AND (:shut_names IS NULL OR s.name NOT IN (SELECT value FROM jsonb_each(:shut_names)))
AND (s.reserved_for = '' OR s.reserved_for = :worker
    OR NOT EXISTS (SELECT 1 FROM [worker_leases] WHERE id = s.reserved_for))

-- name: in_served_queue
(:any_queue OR s.queue IN temp.served_queues)
AND (:shut_queues IS NULL OR s.queue NOT IN (SELECT value FROM jsonb_each(:shut_queues)))

-- name: prospects
-- What a claim starts from: whether the worker is registered, the pending steps of the job that it
-- may be bound to if that is queued, whether several queues may have jobs, how many more claims
-- each paused or limited queue allows, and the subqueues that have lanes.
SELECT json_array(
    EXISTS (SELECT 1 FROM [worker_leases] WHERE id = :worker),
    (SELECT pending FROM [jobs] WHERE id = :root AND state = 'queued'),
    (SELECT min(queue) FROM [subqueues]) < (SELECT max(queue) FROM [subqueues]),
    json((SELECT json_group_object(name, iif(paused, 0, concurrency - (
         SELECT count(*) FROM [jobs] INDEXED BY [jobs_claimed] WHERE claimed AND queue = q.name
     ))) FROM [queue_settings] q WHERE paused OR concurrency IS NOT NULL)),
    json((SELECT json_group_array(json_array(queue, name, reserved_for))
     FROM [subqueues] s INDEXED BY [subqueues_gated] WHERE gated AND {is_served}))
)

-- name: ready_anywhere
-- This and the next three fill the blank `ready`: the queued jobs that a worker's scope allows.
[jobs] INDEXED BY [jobs_ready] WHERE state = 'queued'

-- name: ready_in_run
[jobs] INDEXED BY [jobs_ready_in_run] WHERE state = 'queued' AND root = :root

-- name: ready_itself
[jobs] INDEXED BY [jobs_by_id] WHERE state = 'queued' AND id = :root

-- name: ready_woken
[jobs] INDEXED BY [jobs_ready] WHERE state = 'queued' AND :root IN (id, root)

-- name: head
-- The fields of `Head`, in order.
json_array(-priority, seq, queue, name, reserved_for, deadline <= :now, gates, (
    SELECT octet_length(payload) + coalesce(octet_length(plan), 0) FROM [inputs] WHERE job = seq
))

-- name: in_order
-- The subqueues that have ungated jobs.
[subqueues] s INDEXED BY [subqueues_in_order] WHERE s.head IS NOT NULL

-- name: merged
-- Follows a query of subqueues, to give their ungated jobs. SQLite leaves each subqueue at the
-- first job that is not among the best so far.
CROSS JOIN {ready} AND queue = in_queue AND name = of_name AND lane = reserver

-- name: best_ungated
-- The best `most` jobs are in the `most` subqueues whose first jobs are best.
SELECT json_group_array({head}) FROM (
    SELECT seq AS best FROM (
        SELECT queue AS in_queue, name AS of_name, reserved_for AS reserver
        FROM {in_order} AND priority >= :lowest AND {is_served}
        ORDER BY priority DESC, queue, head LIMIT :width
    ) {merged} AND priority >= :lowest
    ORDER BY priority DESC, seq LIMIT :most
) CROSS JOIN [jobs] ON seq = best

-- name: ungated_turns
-- As `best_ungated`, but for each of the queues in turn, and at one priority.
SELECT json_group_array({head}) FROM (
    SELECT taken.value AS best FROM jsonb_each(:queues) waiting CROSS JOIN jsonb_each((
        SELECT jsonb_group_array(seq) FROM (
            SELECT seq FROM (
                SELECT queue AS in_queue, name AS of_name, reserved_for AS reserver
                FROM {in_order} AND priority = :level AND queue = waiting.value AND {is_served}
                ORDER BY head LIMIT :turn
            ) {merged} AND priority = :level
            ORDER BY seq LIMIT :turn
        )
    )) taken LIMIT :most
) CROSS JOIN [jobs] ON seq = best

-- name: ungated_level
-- The highest priority under :below of an ungated job, and the queues that may have such jobs.
-- Then the highest priority under that in any queue but the first of those, and which queue it is.
WITH top (level, leader) AS MATERIALIZED (
    SELECT priority, queue FROM {in_order} AND priority < :below AND {is_served}
    ORDER BY priority DESC LIMIT 1
)
SELECT json_array(level, json((
    SELECT json_group_array(queue) FROM (
        SELECT DISTINCT queue FROM {in_order} AND priority = level AND {in_served_queue}
    )
)), rival.priority, rival.queue)
FROM (SELECT 1) LEFT JOIN top LEFT JOIN (
    SELECT priority, queue FROM {in_order} AND priority < (SELECT level FROM top)
        AND queue <> (SELECT leader FROM top) AND {is_served}
    ORDER BY priority DESC LIMIT 1
) rival

-- name: lane_priorities
-- For each of these subqueues, its queue and the highest priority under :below of an open lane.
-- item: queue name reserved_for
SELECT json_group_array(json_array(in_queue, highest)) FROM (
    SELECT value->>{item.queue} AS in_queue, (
        SELECT max(priority) FROM [lanes] INDEXED BY [lanes_in_order] WHERE gate = ''
            AND queue = value->>{item.queue} AND name = value->>{item.name}
            AND reserved_for = value->>{item.reserved_for} AND priority < :below
    ) AS highest FROM jsonb_each(:subqueues) LIMIT -1
) WHERE highest IS NOT NULL

-- name: start
UPDATE [jobs] SET
    state = 'running', claimed = 1, worker = ?2, token = token + 1, lane = '', reason = NULL,
    deadline = NULL, wake_at = NULL,
    attempts = attempts + (phase IN {ATTEMPT_PHASES}),
    non_starts = non_starts + (phase NOT IN {ATTEMPT_PHASES}),
    started_at = iif(phase IN {ATTEMPT_PHASES}, ?3, started_at)
WHERE seq IN (SELECT value FROM jsonb_each(?1))

-- name: count_non_start
UPDATE [jobs] SET non_starts = non_starts + 1 WHERE seq = ?

-- name: claims
-- The fields of `Claim`, in order, but for payloads of over ?2 bytes.
SELECT json_group_array(json_array(
    job.id, token, name, kind, phase, queue, priority, attempts, crashes, suspicion, run_at,
    iif(octet_length(payload) > ?2, NULL, payload),
    options, failures_by_policy, logs, job.parent, job.root,
    iif(phase = 'gather', plan, NULL),
    iif(closing, json('true'), json('false')), iif(timed_out, json('true'), json('false')),
    expansion_id, token - non_starts, output_size, cancelling
)) FROM jsonb_each(?1) CROSS JOIN [jobs] job ON seq = value CROSS JOIN [inputs] ON job = seq

-- name: payloads
SELECT job, payload FROM jsonb_each(?) CROSS JOIN [inputs] ON job = value
