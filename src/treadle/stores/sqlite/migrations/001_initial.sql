-- A name in [brackets] gets the namespace as a prefix. Times are microseconds since the epoch.

CREATE TABLE [meta] (
    version INTEGER NOT NULL,
    turn    INTEGER NOT NULL,  -- the last turn given to a lane
    trimmed INTEGER NOT NULL   -- the last batch of events that was dropped
);
INSERT INTO [meta] VALUES (0, 0, 0);

-- Large columns come last, so that reading the small ones touches no overflow page.
CREATE TABLE [jobs] (
    seq         INTEGER PRIMARY KEY,  -- order of arrival
    id          TEXT NOT NULL,
    name        TEXT NOT NULL,
    kind        TEXT NOT NULL,
    queue       TEXT NOT NULL,
    priority    INTEGER NOT NULL,
    state       TEXT NOT NULL,
    phase       TEXT NOT NULL,
    lane        TEXT NOT NULL DEFAULT '',  -- while queued behind gates, their keys as JSON
    reason      TEXT,
    claimed     INTEGER NOT NULL DEFAULT 0,
    worker      TEXT,
    token       INTEGER NOT NULL DEFAULT 0,
    started     INTEGER NOT NULL DEFAULT 0,  -- since it was enqueued or redriven
    attempts    INTEGER NOT NULL DEFAULT 0,
    crashes     INTEGER NOT NULL DEFAULT 0,
    enqueued_at INTEGER NOT NULL,
    run_at      INTEGER NOT NULL,
    expires_in  INTEGER,
    deadline    INTEGER,  -- its expiry until it starts; a run's timeout while it waits
    wake_at     INTEGER,  -- run_at or deadline, whichever will next move it
    started_at  INTEGER,
    finished_at INTEGER,
    parent      TEXT,
    root        TEXT,
    step        TEXT,
    optional    INTEGER NOT NULL DEFAULT 0,
    ends_run    INTEGER NOT NULL DEFAULT 0,
    closing     INTEGER NOT NULL DEFAULT 0,
    timed_out   INTEGER NOT NULL DEFAULT 0,
    blockers    INTEGER NOT NULL DEFAULT 0,  -- upstreams that have not passed
    brood       TEXT,
    size        INTEGER NOT NULL DEFAULT 0,
    pending     INTEGER NOT NULL DEFAULT 0,  -- children that have not come to rest
    request     TEXT,  -- the last cancel or redrive
    unique_key  TEXT,  -- JSON: key, mode, window
    gates       TEXT,  -- JSON
    tries       TEXT,
    progress    TEXT,
    error       TEXT,
    history     TEXT,  -- JSON
    logs        TEXT,
    result      TEXT
);
CREATE UNIQUE INDEX [jobs_by_id] ON [jobs] (id);
CREATE INDEX [jobs_ready] ON [jobs] (queue, name, lane, priority DESC) WHERE state = 'queued';
CREATE INDEX [jobs_ready_in_run] ON [jobs] (root, queue, name, lane, priority DESC)
    WHERE root IS NOT NULL AND state = 'queued';
CREATE INDEX [jobs_claimed] ON [jobs] (worker) WHERE claimed;
CREATE INDEX [jobs_timers] ON [jobs] (wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX [jobs_finished] ON [jobs] (state, finished_at)
    WHERE finished_at IS NOT NULL AND parent IS NULL;
-- Every job passes through the two states left out, and the indexes above find them.
CREATE INDEX [jobs_by_state] ON [jobs] (state, queue, name, parent IS NULL)
    WHERE state <> 'queued' AND state <> 'running';

-- What a job is given. It may be large, and an update rewrites a whole row, so it is kept apart
-- from the columns that change with every claim, upstream and child.
CREATE TABLE [inputs] (
    job        INTEGER PRIMARY KEY,  -- its seq
    dependents TEXT,  -- JSON: positions
    options    TEXT,
    upstreams  TEXT,  -- JSON: positions
    plan       TEXT,
    payload    TEXT NOT NULL
);

-- The last job to take each unique key. Whether it still holds it is read from the job.
CREATE TABLE [keys] (key TEXT PRIMARY KEY, job TEXT NOT NULL) WITHOUT ROWID;

CREATE TABLE [counts] (
    state TEXT, queue TEXT, name TEXT, jobs INTEGER NOT NULL, PRIMARY KEY (state, queue, name)
) WITHOUT ROWID;

CREATE TABLE [activity] (
    minute INTEGER, state TEXT, jobs INTEGER NOT NULL, PRIMARY KEY (minute, state)
) WITHOUT ROWID;

CREATE TABLE [lanes] (
    lane     TEXT,
    queue    TEXT,
    name     TEXT,
    gate     TEXT NOT NULL,     -- the shut gate that it waits on, or '' when open
    priority INTEGER NOT NULL,  -- of its first job
    turn     INTEGER NOT NULL,
    head     INTEGER NOT NULL,  -- the seq of its first job
    PRIMARY KEY (lane, queue, name)
) WITHOUT ROWID;
CREATE INDEX [lanes_in_order] ON [lanes] (gate, queue, name, priority DESC, turn, head);

CREATE TABLE [slots] (
    key    TEXT,
    holder TEXT,     -- '' for the job itself, or else a block of its code
    job    INTEGER,  -- its seq
    size   INTEGER NOT NULL,
    PRIMARY KEY (key, job, holder)
) WITHOUT ROWID;
CREATE INDEX [slots_by_job] ON [slots] (job);

CREATE TABLE [throttles] (
    key      TEXT PRIMARY KEY,
    size     INTEGER NOT NULL,
    full_at  INTEGER NOT NULL,  -- when its bucket is full again
    opens_at INTEGER NOT NULL,  -- when it next has a token
    awaited  INTEGER NOT NULL   -- whether lanes are to be opened then
) WITHOUT ROWID;
CREATE INDEX [throttles_awaited] ON [throttles] (opens_at) WHERE awaited;

CREATE TABLE [queues] (
    name TEXT PRIMARY KEY, paused INTEGER NOT NULL DEFAULT 0, concurrency INTEGER
) WITHOUT ROWID;

CREATE TABLE [workers] (
    id TEXT PRIMARY KEY, seen_at INTEGER NOT NULL, expires_at INTEGER NOT NULL, info TEXT NOT NULL
);

CREATE TABLE [events] (seq INTEGER PRIMARY KEY, time INTEGER NOT NULL, facts TEXT NOT NULL);

CREATE TABLE [schedules] (
    name TEXT PRIMARY KEY, revision TEXT NOT NULL, due_at INTEGER, body TEXT NOT NULL
);
CREATE INDEX [schedules_due] ON [schedules] (due_at) WHERE due_at IS NOT NULL;
