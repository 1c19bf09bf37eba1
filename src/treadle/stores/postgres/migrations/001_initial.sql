-- The tables. Times are microseconds since the epoch.

CREATE TABLE treadle (
    version     int NOT NULL,
    -- What `trim` has dropped of the events: all up to a transaction, but for some that were open.
    trimmed_xid xid8 NOT NULL DEFAULT '0',
    spared_xids xid8[] NOT NULL DEFAULT '{}',
    trimmed_seq bigint NOT NULL DEFAULT 0
);
INSERT INTO treadle VALUES (0);

-- Indexes hold digests in place of names and keys, which keeps them small whatever users choose.
CREATE FUNCTION digest(value text) RETURNS bigint IMMUTABLE
RETURN hashtextextended(value COLLATE "C", 0);

CREATE FUNCTION shelf(state text, queue text, name text, top_level bool) RETURNS bigint IMMUTABLE
RETURN hashtextextended(state, hashtextextended(queue, hashtextextended(name, top_level::int)));

CREATE TABLE jobs (
    seq         bigserial,  -- order of arrival
    lane        bigint,     -- only while queued: see `lane_of`
    priority    bigint NOT NULL,
    enqueued_at bigint NOT NULL,
    run_at      bigint NOT NULL,
    expires_in  bigint,
    deadline    bigint,  -- its expiry until it starts; a run's timeout while it waits
    wake_at     bigint,  -- run_at or deadline, whichever will next move it
    started_at  bigint,
    finished_at bigint,
    exchange    bigint,  -- the serial number that its worker gave the call that claimed it
    token       int NOT NULL DEFAULT 0,
    attempts    int NOT NULL DEFAULT 0,
    crashes     int NOT NULL DEFAULT 0,
    blockers    int NOT NULL,            -- upstreams that have not passed
    size        int NOT NULL DEFAULT 0,
    pending     int NOT NULL DEFAULT 0,  -- children that have not come to rest
    claimed     bool NOT NULL DEFAULT false,
    started     bool NOT NULL DEFAULT false,  -- since it was enqueued or redriven
    optional    bool NOT NULL,
    ends_run    bool NOT NULL,
    closing     bool NOT NULL DEFAULT false,
    timed_out   bool NOT NULL DEFAULT false,
    id          text COLLATE "C" PRIMARY KEY,
    state       text COLLATE "C" NOT NULL,
    queue       text COLLATE "C" NOT NULL,
    name        text COLLATE "C" NOT NULL,
    kind        text NOT NULL,
    phase       text NOT NULL,
    worker      text COLLATE "C",
    parent      text COLLATE "C",
    root        text COLLATE "C",
    brood       text COLLATE "C",
    step        text,
    reason      text,
    request     text,   -- the last cancel or redrive
    unique_key  jsonb,  -- key, mode, window
    gates       jsonb,  -- key, size and interval of each
    upstreams   jsonb,  -- positions
    dependents  jsonb,  -- positions
    history     jsonb,
    payload     text NOT NULL,
    options     text,
    tries       text,
    progress    text,
    logs        text,
    plan        text,
    result      text,
    error       text
) WITH (
    -- Every claim steps over the dead entries at the front of `jobs_ready` until they are vacuumed.
    autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 5000,
    autovacuum_vacuum_cost_limit = 2000, vacuum_index_cleanup = on
);
-- Running jobs are found in `jobs_claimed`. The condition is worded so that no other implies it.
CREATE INDEX jobs_listed ON jobs (shelf(state, queue, name, parent IS NULL), seq)
    WHERE nullif(state, 'running') IS NOT NULL;
CREATE INDEX jobs_ready ON jobs (lane, (-priority), seq) WHERE lane IS NOT NULL;
CREATE INDEX jobs_claimed ON jobs (worker) WHERE claimed;
CREATE INDEX jobs_timers ON jobs (wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX jobs_finished ON jobs (state, finished_at)
    WHERE finished_at IS NOT NULL AND parent IS NULL;

-- The last job to take each unique key. Whether it still holds it is read from the job.
CREATE TABLE keys (hash bytea PRIMARY KEY, job text COLLATE "C" NOT NULL);

-- Writers only append to `count_changes` and `finishes`, so they never wait for each other.
-- `fold` adds those up into `counts` and `activity`.
CREATE TABLE counts (
    state text, queue text, name text, jobs bigint NOT NULL, PRIMARY KEY (state, queue, name)
);
CREATE TABLE count_changes (LIKE counts);
CREATE TABLE activity (
    minute bigint, state text, jobs bigint NOT NULL, PRIMARY KEY (minute, state)
);
CREATE TABLE finishes (LIKE activity);

-- Each value leaves room for the turns of one round of a claim.
CREATE SEQUENCE turns INCREMENT 1048576;

CREATE TABLE lanes (
    kin    bigint,           -- the digest of its keys
    stream bigint,           -- see `stream_of`
    gate   bigint NOT NULL,  -- the digest of the shut gate that it waits on, or 0 when open
    rank   bigint NOT NULL,  -- the negated priority of its first job
    turn   bigint NOT NULL,
    head   bigint NOT NULL,  -- the seq of its first job
    queue  text NOT NULL,
    name   text NOT NULL,
    keys   jsonb NOT NULL,
    PRIMARY KEY (kin, stream)
);
-- The stream is negated so that no plan can take this index for the primary key.
CREATE INDEX lanes_in_order ON lanes (gate, (-stream), rank, turn, head);

-- News for the lanes, left by those who do not hold the gate lock: a job has joined a lane, or
-- slots have come free.
CREATE TABLE arrivals (LIKE lanes);
CREATE INDEX arrivals_in_order ON arrivals (turn);
CREATE TABLE vacancies (seq bigserial PRIMARY KEY, gate bigint NOT NULL, slots int NOT NULL);

CREATE TABLE slots (
    gate   bigint NOT NULL,
    size   bigint NOT NULL,
    key    text COLLATE "C" NOT NULL,
    job    text COLLATE "C" NOT NULL,
    holder text  -- of a slot from `acquire`
);
CREATE INDEX slots_by_gate ON slots (gate);
CREATE INDEX slots_by_job ON slots (job);

CREATE TABLE throttles (
    gate     bigint PRIMARY KEY,
    size     bigint NOT NULL,
    pace     bigint NOT NULL,  -- the time that one token takes to come back
    full_at  bigint NOT NULL,  -- when its bucket is full again
    opens_at bigint NOT NULL,  -- when it next has a token
    awaited  bool NOT NULL,    -- whether lanes are to be opened then
    key      text COLLATE "C" NOT NULL
);
CREATE INDEX throttles_awaited ON throttles (opens_at) WHERE awaited;

CREATE TABLE queues (
    name text COLLATE "C" PRIMARY KEY, paused bool NOT NULL DEFAULT false, concurrency bigint
);

CREATE TABLE workers (
    id text COLLATE "C" PRIMARY KEY, seen_at bigint NOT NULL, expires_at bigint NOT NULL,
    info text NOT NULL
);

CREATE TABLE events (
    seq   bigserial PRIMARY KEY,
    xid   xid8 NOT NULL DEFAULT pg_current_xact_id(),
    time  bigint NOT NULL,
    -- The exchange that recorded it, if one did.
    call  bigint DEFAULT nullif(current_setting('treadle.call', true), '')::bigint,
    size  int NOT NULL,
    facts json NOT NULL
);
CREATE INDEX events_by_xid ON events (xid);
ALTER TABLE events ALTER facts SET STORAGE EXTERNAL;  -- An hour's keep does not repay compression.

CREATE TABLE schedules (
    name text COLLATE "C" PRIMARY KEY, revision text NOT NULL, due_at bigint, body text NOT NULL
);
CREATE INDEX schedules_due ON schedules (due_at) WHERE due_at IS NOT NULL;

-- These hold few rows at a time, but replace them all the time.
DO $$
DECLARE
    hot text;
BEGIN
    FOREACH hot IN ARRAY '{count_changes,finishes,lanes,arrivals,vacancies,slots,throttles}'::text[]
    LOOP
        EXECUTE format('ALTER TABLE %I SET (autovacuum_vacuum_scale_factor = 0, '
            'autovacuum_vacuum_threshold = 1000, autovacuum_vacuum_cost_limit = 2000, '
            'vacuum_index_cleanup = on)', hot);
    END LOOP;
END $$;

-- What the functions pass to each other. `at` is where a job's row is, until it is next updated.

CREATE TYPE ending AS (at tid, state text, reason text, result text, error text);

CREATE TYPE report AS (at tid, id text, verdict text, outcome jsonb);

CREATE TYPE stream AS (stream bigint, queue text, name text);

CREATE TYPE offer AS (
    at    tid,     -- null if it offers no job
    rank  bigint,
    seq   bigint,
    queue text,
    bytes int,
    edge  bool,    -- what follows it has not been looked at, so the round ends here
    lane  tid,
    id    text,
    gates jsonb,
    shut  text     -- the key of a gate that the job cannot pass
);

CREATE TYPE front AS (lanes tid[], rank bigint, kins int, has_more bool);
