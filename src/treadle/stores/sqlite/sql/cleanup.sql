-- Deleting jobs, and dropping what is old or idle.

-- name: deletable
parent IS NULL AND finished_at IS NOT NULL AND NOT claimed AND pending = 0 AND NOT (
    {holds_key} AND EXISTS (SELECT 1 FROM [unique_keys]
        WHERE key = unique_key->>{Unique.key} AND job = id)
)

-- name: doomed
-- The fields of `Doomed`, in order.
json_array(seq, state, queue, name, reserved_for, id, expansion_id, unique_key->>{Unique.key})

-- name: deletable_by_id
SELECT json_group_array({doomed}) FROM [jobs] INDEXED BY [jobs_by_id]
WHERE id IN (SELECT value FROM jsonb_each(:ids)) AND {deletable}

-- name: deletable_by_age
SELECT json_group_array(json(job)) FROM (
    SELECT {doomed} AS job FROM [jobs] INDEXED BY [jobs_finished]
    WHERE state IN (SELECT value FROM jsonb_each(:states)) AND finished_at <= :now - :age
        AND {deletable}
    LIMIT :most
)

-- name: place_of_step
-- Goes through these expansions in order, each with all the expansions below it, as far as step
-- number `most`. Gives the place in the list at which it got there, or null if there are fewer.
WITH RECURSIVE walked (place, expansion_id, is_step) AS (
    SELECT key, value, false FROM jsonb_each(:expansion_ids)
    UNION ALL
    SELECT place, job.expansion_id, true FROM walked JOIN [jobs] job
        ON job.id > walked.expansion_id || '.' AND job.id < walked.expansion_id || '/'
    ORDER BY 1 LIMIT :most + json_array_length(:expansion_ids)
)
SELECT (SELECT place FROM walked WHERE is_step LIMIT 1 OFFSET :most - 1)

-- name: drop_keys
-- item: key id
DELETE FROM [unique_keys]
WHERE (key, job) IN (SELECT value->>{item.key}, value->>{item.id} FROM jsonb_each(?))

-- name: descendants
-- Every job of these expansions and of the expansions below them.
WITH RECURSIVE doomed (expansion_id) AS (
    SELECT value FROM jsonb_each(?)
    UNION ALL
    SELECT job.expansion_id FROM doomed JOIN [jobs] job
        ON job.id > doomed.expansion_id || '.' AND job.id < doomed.expansion_id || '/'
    WHERE job.expansion_id IS NOT NULL
)
SELECT json_group_array(json_array(seq, state, queue, name, reserved_for))
FROM doomed JOIN [jobs] job
    ON job.id > doomed.expansion_id || '.' AND job.id < doomed.expansion_id || '/'

-- name: delete_rows
{drop_owned_documents};
DELETE FROM [jobs] WHERE seq IN (SELECT value FROM jsonb_each(:seqs));
DELETE FROM [inputs] WHERE job IN (SELECT value FROM jsonb_each(:seqs))

-- name: trim
UPDATE [meta] SET trimmed = old.seq FROM (
    SELECT max(seq) AS seq FROM (SELECT seq, time FROM [event_batches] ORDER BY seq LIMIT {BATCH})
    WHERE time < :now - {EVENTS_KEPT} AND (:kept_from IS NULL OR seq < :kept_from)
) old WHERE old.seq IS NOT NULL;
DELETE FROM [event_batches] WHERE seq <= (SELECT trimmed FROM [meta]);
DELETE FROM [activity] WHERE minute < :now - {ACTIVITY_KEPT};
DELETE FROM [counts] WHERE jobs = 0;
DELETE FROM [subqueues] WHERE jobs = 0;
-- Claims drop the other empty lanes, but never look at a subqueue that has no gated jobs.
DELETE FROM [lanes] WHERE (lane, queue, name, reserved_for) IN (
    SELECT lane, queue, name, reserved_for FROM [lanes] l WHERE NOT EXISTS (
        SELECT 1 FROM [subqueues]
        WHERE queue = l.queue AND name = l.name AND reserved_for = l.reserved_for AND gated
    ) LIMIT {BATCH}
);
DELETE FROM [throttles] WHERE key IN (
    SELECT key FROM [throttles] WHERE full_at <= :now AND NOT awaited LIMIT {BATCH}
)
