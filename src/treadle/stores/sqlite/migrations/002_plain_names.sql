-- A process of format 1 checks the format only when it connects. Each of its writes names one of
-- these tables or columns, so from here on all of them fail.
ALTER TABLE [jobs] RENAME brood TO expansion_id;
ALTER TABLE [jobs] RENAME tries TO failures_by_policy;
ALTER TABLE [events] RENAME facts TO events;
ALTER TABLE [events] RENAME TO [event_batches];
ALTER TABLE [keys] RENAME TO [unique_keys];
ALTER TABLE [queues] RENAME TO [queue_settings];
ALTER TABLE [slots] RENAME TO [taken_slots];
ALTER TABLE [workers] RENAME TO [worker_leases];

-- Format 1 did not count by name, so its minutes have the name ''.
ALTER TABLE [activity] RENAME TO [old_activity];
CREATE TABLE [activity] (
    minute INTEGER, state TEXT, name TEXT, jobs INTEGER NOT NULL, PRIMARY KEY (minute, state, name)
) WITHOUT ROWID;
INSERT INTO [activity] SELECT minute, state, '', jobs FROM [old_activity];
DROP TABLE [old_activity];

-- The `lane` of a reserved job begins with its worker's id, so other claims never step over it.
ALTER TABLE [jobs] ADD reserved_for TEXT;

-- What each subqueue has to offer. A row stays for a while after its last job has left.
CREATE TABLE [subqueues] (
    queue        TEXT,
    name         TEXT,
    reserved_for TEXT,              -- a worker, or ''
    jobs         INTEGER NOT NULL,
    priority     INTEGER,           -- of its first ungated job, if it has one
    head         INTEGER,           -- the seq of that job
    gated        INTEGER NOT NULL,  -- whether it has jobs in lanes
    PRIMARY KEY (queue, name, reserved_for)
) WITHOUT ROWID;
CREATE INDEX [subqueues_in_order] ON [subqueues] (priority DESC, queue, head)
    WHERE head IS NOT NULL;
CREATE INDEX [subqueues_gated] ON [subqueues] (gated) WHERE gated;
INSERT INTO [subqueues]
SELECT c.queue, c.name, '', c.jobs, first.priority, first.seq, EXISTS (
    SELECT 1 FROM [jobs] WHERE state = 'queued' AND queue = c.queue AND name = c.name AND lane > ''
) FROM [counts] c LEFT JOIN [jobs] first ON first.seq = (
    SELECT seq FROM [jobs]
    WHERE state = 'queued' AND queue = c.queue AND name = c.name AND lane = ''
    ORDER BY priority DESC, seq LIMIT 1
) WHERE c.state = 'queued';
-- Every job passes through these two states, so they are counted where that costs no extra write.
DELETE FROM [counts] WHERE state IN ('queued', 'running');

ALTER TABLE [lanes] RENAME TO [old_lanes];
CREATE TABLE [lanes] (
    lane         TEXT,              -- its gate keys, as JSON
    queue        TEXT,
    name         TEXT,
    reserved_for TEXT,              -- a worker, or ''
    gate         TEXT NOT NULL,     -- the shut gate that it waits on, or '' when open
    priority     INTEGER NOT NULL,  -- of its first job
    turn         INTEGER NOT NULL,
    head         INTEGER NOT NULL,  -- the seq of its first job
    PRIMARY KEY (lane, queue, name, reserved_for)
) WITHOUT ROWID;
-- Format 1 left a lane waiting after its first job had gone. The next claim parks those that must.
INSERT INTO [lanes] SELECT lane, queue, name, '', '', priority, turn, head FROM [old_lanes];
DROP TABLE [old_lanes];
CREATE INDEX [lanes_in_order] ON [lanes]
    (gate, queue, name, reserved_for, priority DESC, turn, head);

CREATE TABLE [output] (
    root     TEXT NOT NULL,  -- the top-level job
    position INTEGER NOT NULL,
    job      TEXT NOT NULL,
    step     TEXT,
    body     TEXT NOT NULL
);
CREATE UNIQUE INDEX [output_in_order] ON [output] (root, position);
CREATE INDEX [output_of_steps] ON [output] (job, position) WHERE step IS NOT NULL;
ALTER TABLE [jobs] ADD output_size INTEGER NOT NULL DEFAULT 0;

-- The claims that began no attempt, which `Claim.execution` leaves out.
ALTER TABLE [jobs] ADD non_starts INTEGER NOT NULL DEFAULT 0;

ALTER TABLE [jobs] ADD suspicion INTEGER NOT NULL DEFAULT 0;
ALTER TABLE [worker_leases] ADD stopping INTEGER NOT NULL DEFAULT 0;

CREATE TABLE [documents] (
    kind      TEXT NOT NULL,
    name      TEXT NOT NULL,
    revision  TEXT NOT NULL,
    due_at    INTEGER,
    owner     TEXT,  -- a job's id
    list_name TEXT,
    position  INTEGER,
    body      TEXT NOT NULL,
    PRIMARY KEY (kind, name)
);
CREATE INDEX [documents_due] ON [documents] (kind, due_at, name) WHERE due_at IS NOT NULL;
CREATE INDEX [documents_owned] ON [documents] (owner) WHERE owner IS NOT NULL;
CREATE INDEX [documents_listed] ON [documents] (kind, list_name, position)
    WHERE list_name IS NOT NULL;
ALTER TABLE [meta] ADD position INTEGER NOT NULL DEFAULT 0;  -- the last given to a document
INSERT INTO [documents] (kind, name, revision, due_at, body)
SELECT 'schedule', name, revision, due_at, body FROM [schedules];
DROP TABLE [schedules];

ALTER TABLE [jobs] ADD protection TEXT;
ALTER TABLE [jobs] ADD cancelling TEXT;  -- the reason of a cancel that its protection put off
ALTER TABLE [jobs] ADD woken INTEGER;    -- the token of a claim during which it was woken
ALTER TABLE [jobs] ADD awaited TEXT;     -- the step whose end wakes it
ALTER TABLE [jobs] ADD watching INTEGER NOT NULL DEFAULT 0;
ALTER TABLE [jobs] ADD recheck INTEGER NOT NULL DEFAULT 0;  -- its deadline only wakes it

-- The fields of `LimitSettings`, and then the store's own.
CREATE TABLE [limit_settings] (
    target         TEXT PRIMARY KEY,
    concurrency    INTEGER,
    burst          INTEGER,
    interval       INTEGER,
    paused_until   INTEGER,
    snoozed_until  INTEGER,
    failures       INTEGER,
    cooldown_until INTEGER,
    about          TEXT,
    forget_at      INTEGER,  -- when its breaker forgets the failures
    reopened       TEXT,     -- while its gates' lanes are being reopened, the last gate done
    wake_at        INTEGER
) WITHOUT ROWID;
CREATE INDEX [limit_timers] ON [limit_settings] (wake_at) WHERE wake_at IS NOT NULL;
ALTER TABLE [throttles] ADD interval INTEGER;  -- that `full_at` was counted in

CREATE TABLE [ordered_jobs] (
    place INTEGER PRIMARY KEY,
    key   TEXT NOT NULL,            -- of its ordered gate
    due   INTEGER NOT NULL,         -- when it joined the line, or -1 once it has been claimed
    job   INTEGER NOT NULL UNIQUE   -- its seq
);
CREATE INDEX [lines] ON [ordered_jobs] (key, due);
