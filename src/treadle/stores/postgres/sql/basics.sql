-- Small rules and helpers. The planner inlines those in plain SQL, so they cost no call.

CREATE OR REPLACE FUNCTION time_by(clock bigint) RETURNS bigint LANGUAGE sql AS $$
    SELECT coalesce(clock, (date_part('epoch', clock_timestamp()) * 1000000)::bigint)
$$;

CREATE OR REPLACE FUNCTION texts(list jsonb) RETURNS text[] LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF list IS NULL OR list = 'null' THEN
        RETURN NULL;
    ELSIF list = '[]' THEN
        RETURN '{}';
    END IF;
    RETURN ARRAY(SELECT jsonb_array_elements_text(list));
END $$;

-- The number of the advisory lock that has this name in this namespace.
CREATE OR REPLACE FUNCTION lock_named(name text) RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT digest('treadle ' || current_schema || ' ' || name)
$$;

-- True in a transaction that Treadle began, and false in one that a caller lent by `connection=`.
CREATE OR REPLACE FUNCTION in_own_transaction() RETURNS bool LANGUAGE sql STABLE AS $$
    SELECT current_setting('treadle.own_transaction', true) IS NOT DISTINCT FROM 'on'
$$;

-- Readers do some housekeeping on the way, which they skip on a standby or in a read-only role.
CREATE OR REPLACE FUNCTION may_write() RETURNS bool LANGUAGE sql STABLE AS $$
    SELECT current_setting('transaction_read_only') = 'off'
        AND has_table_privilege('jobs', 'UPDATE')
$$;

-- A condition that is always true, for the WHERE of a statement over very many rows. Every so many
-- rows it sends the client a message, so that long work is not taken for a dead connection.
CREATE OR REPLACE FUNCTION keepalive(n bigint) RETURNS bool LANGUAGE sql AS $$
    SELECT n % 2048 <> 0 OR send_keepalive()
$$;

CREATE OR REPLACE FUNCTION send_keepalive() RETURNS bool LANGUAGE plpgsql AS $$
BEGIN
    IF clock_timestamp() > statement_timestamp() + interval '0.5 s' THEN
        RAISE INFO 'Treadle is still at work';
    END IF;
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION is_attempt(phase text) RETURNS bool LANGUAGE sql IMMUTABLE AS $$
    SELECT phase IN {ATTEMPT_PHASES}
$$;

-- A *plain* job is a top-level one of `Kind.JOB` that is on its first claim. Most are, so they
-- cross the wire, and are recorded in events, without the fields that they all have in common.
CREATE OR REPLACE FUNCTION is_plain(job jobs) RETURNS bool LANGUAGE sql IMMUTABLE AS $$
    SELECT job.token = 1 AND job.attempts = 1 AND job.parent IS NULL AND job.kind = 'job'
        AND job.reason IS NULL
$$;

-- Texts that came beside an operation's JSON, so that they need not be escaped and parsed.
CREATE OR REPLACE FUNCTION unpacked(packed bytea) RETURNS text[] LANGUAGE sql STABLE AS $$
    SELECT string_to_array(convert_from(packed, 'UTF8') COLLATE "C", {SEPARATOR})
$$;

-- A large payload or result is one of those texts, and the JSON has only its place among them.
CREATE OR REPLACE FUNCTION document_in(fields jsonb, place int, attached text[]) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN attached IS NOT NULL AND jsonb_typeof(fields->place) = 'number'
        THEN attached[(fields->place)::int] ELSE fields->>place END
$$;

CREATE OR REPLACE FUNCTION passes(state text, optional bool) RETURNS bool
LANGUAGE sql IMMUTABLE AS $$
    SELECT state IN ('succeeded', 'skipped') OR optional AND state IN ('failed', 'expired')
$$;

CREATE OR REPLACE FUNCTION is_quiet(job jobs) RETURNS bool LANGUAGE sql IMMUTABLE AS $$
    SELECT NOT job.claimed AND job.pending = 0
$$;

-- Whether a cancel must wait for the job's attempt to end, or for its run to undo.
CREATE OR REPLACE FUNCTION is_protected(job jobs) RETURNS bool LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE job.protection
        WHEN {Protection.UNDOS} THEN job.phase = 'gather'
        WHEN {Protection.ATTEMPT} THEN CASE WHEN job.claimed THEN job.phase = 'run' ELSE
            job.started AND job.history->-1->>{PastAttempt.ending} IN ('released', 'crashed') END
    END IS TRUE
$$;

CREATE OR REPLACE FUNCTION is_claimed_by(job jobs, holder text, token bigint) RETURNS bool
LANGUAGE sql IMMUTABLE AS $$
    SELECT (job.claimed AND job.worker = holder AND job.token = token) IS TRUE
$$;

CREATE OR REPLACE FUNCTION in_expansion(id text, expansion_id text) RETURNS bool
LANGUAGE sql IMMUTABLE AS $$
    SELECT id > expansion_id || '.' AND id < expansion_id || '/'
$$;

CREATE OR REPLACE FUNCTION dependents_of(id text, positions jsonb) RETURNS SETOF text
LANGUAGE sql IMMUTABLE AS $$
    SELECT split_part(id, '.', 1) || '.' || place FROM jsonb_array_elements_text(positions) place
$$;

-- The state of an unfinished job. It is `held_up` while it is claimed, or waits for its upstreams
-- or its own steps.
CREATE OR REPLACE FUNCTION state_for(
    held_up bool, phase text, started bool, run_at bigint, now bigint
) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE
        WHEN held_up THEN 'waiting'
        WHEN run_at <= now OR phase = 'gather' THEN 'queued'
        WHEN started THEN 'retrying'
        ELSE 'scheduled'
    END
$$;

CREATE OR REPLACE FUNCTION expiry(phase text, run_at bigint, expires_in bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN is_attempt(phase) THEN run_at + expires_in END
$$;

CREATE OR REPLACE FUNCTION wake_time(state text, run_at bigint, deadline bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN state IN ('scheduled', 'retrying') THEN run_at ELSE deadline END
$$;

-- A *subqueue* is a queue, a job name and any worker that the jobs are reserved for. This gives its
-- number, which is positive and is what its ungated jobs have in the column `lane`. Its gated jobs
-- have a negative number there, one for each gate set.
CREATE OR REPLACE FUNCTION subqueue_of(queue text, name text, reserved_for text) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$
    SELECT hashtextextended(queue, digest(name) # coalesce(digest(reserved_for), 0))
        & 9223372036854775807 | 1
$$;

CREATE OR REPLACE FUNCTION gated_lane(gate_set bigint, subqueue bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$
    SELECT (gate_set # subqueue) | (1::bigint << 63)
$$;

CREATE OR REPLACE FUNCTION is_ordered(gates jsonb) RETURNS bool LANGUAGE sql IMMUTABLE AS $$
    SELECT (gates->0->{Gate.ordered} = 'true') IS TRUE
$$;

CREATE OR REPLACE FUNCTION keys_of(gates jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
    SELECT jsonb_path_query_array(gates, 'strict $[*][{Gate.key}]')
$$;

-- A job of an ordered gate adds its id to its keys, which gives it a lane to itself.
CREATE OR REPLACE FUNCTION lane_keys(gates jsonb, id text) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT keys_of(gates) || CASE WHEN is_ordered(gates) THEN jsonb_build_array(id) ELSE '[]' END
$$;

CREATE OR REPLACE FUNCTION lane_of(
    state text, queue text, name text, reserved_for text, phase text, gates jsonb, id text
) RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN state <> 'queued' THEN NULL
        WHEN gates IS NULL OR NOT is_attempt(phase) THEN subqueue_of(queue, name, reserved_for)
        ELSE gated_lane(digest(lane_keys(gates, id)::text), subqueue_of(queue, name, reserved_for))
    END
$$;

-- The job's history with its open attempt, if it has one, added.
CREATE OR REPLACE FUNCTION archived(job jobs, ending text, error text, now bigint) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN job.started_at IS NULL THEN job.history ELSE
        CASE WHEN jsonb_array_length(job.history) >= {MAX_HISTORY} THEN job.history - 0
            ELSE coalesce(job.history, '[]') END
        || jsonb_build_array(jsonb_build_array(
            job.attempts, job.worker, job.started_at, coalesce(job.finished_at, now), ending, error
        ))
    END
$$;
