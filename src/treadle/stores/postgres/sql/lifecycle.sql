-- The state machine of the store contract, a set of jobs at a time. Callers hold the roots' locks.
--
-- A function that may bring steps to rest returns their ids. Its caller finishes its own changes
-- first, and then gives them all to `pass_on`.

-- Locks the top-level runs that these jobs are or belong to, and returns whether there are any. A
-- top-level job that has never had steps is left out: the lock on its own row is enough.
CREATE OR REPLACE FUNCTION lock_roots(ids text[]) RETURNS bool LANGUAGE plpgsql AS $$
DECLARE
    roots text[] := ARRAY(
        SELECT DISTINCT coalesce(root, id) FROM jobs
        WHERE id = ANY (ids) AND (root IS NOT NULL OR expansion_id IS NOT NULL)
    );
BEGIN
    IF roots <> '{}' THEN
        PERFORM FROM jobs WHERE id = ANY (roots) ORDER BY id FOR UPDATE;
    END IF;
    RETURN roots <> '{}';
END $$;

-- Gives unfinished jobs the state, lane and timer that their other columns call for, and frees the
-- slots of quiet ones. Call it whenever a job's claim, upstreams, steps or delay may have ended.
-- `newly_due` counts their expiry from the `run_at` that they have just been given.
CREATE OR REPLACE FUNCTION proceed(ids text[], newly_due bool, now bigint) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    gated tid[];
    queued text[];
    timed bool;
    leaving text[];
    resting text[];
BEGIN
    IF ids IS NULL OR ids = '{}' THEN
        RETURN NULL;
    END IF;
    WITH placed AS (
        UPDATE jobs j SET previous_state = state, (state, lane, deadline, wake_at) = (
            SELECT new.state,
                lane_of(new.state, j.queue, j.name, j.reserved_for, j.phase, j.gates, j.id),
                due.deadline, wake_time(new.state, j.run_at, due.deadline)
            FROM state_for(
                NOT is_quiet(j) OR j.blockers > 0, j.phase, j.started, j.run_at, now
            ) new (state),
            LATERAL (SELECT CASE
                WHEN newly_due THEN expiry(j.phase, j.run_at, j.expires_in)
                WHEN new.state <> 'queued' OR j.phase <> 'gather' THEN j.deadline
            END) due (deadline)
        )
        WHERE j.id = ANY (ids) AND j.finished_at IS NULL AND keepalive(j.seq)
        RETURNING j.ctid, j.id, j.lane, j.wake_at, j.state, j.queue, j.name, j.previous_state
    ), counted AS (
        INSERT INTO count_changes SELECT state, queue, name, count(*), previous_state
        FROM placed WHERE state <> previous_state GROUP BY 1, 2, 3, 5
    )
    SELECT array_agg(ctid) FILTER (WHERE lane < 0), array_agg(id) FILTER (WHERE lane > 0),
        bool_or(wake_at IS NOT NULL)
    INTO gated, queued, timed FROM placed;
    IF gated IS NOT NULL OR timed THEN
        PERFORM announce(gated, now);
    ELSIF queued IS NOT NULL THEN
        PERFORM wake_for(queued);
    END IF;

    SELECT
        array_agg(id) FILTER (WHERE token > 0 AND (finished_at IS NOT NULL OR phase <> 'gather')),
        array_agg(id) FILTER (WHERE finished_at IS NOT NULL AND parent IS NOT NULL)
    INTO leaving, resting FROM jobs j WHERE id = ANY (ids) AND is_quiet(j) AND keepalive(seq);
    IF leaving IS NOT NULL THEN
        PERFORM free_slots(leaving);
    END IF;
    RETURN resting;
END $$;

-- The operation `wake`, for a caller that holds the roots' locks.
CREATE OR REPLACE FUNCTION wake(ids text[], now bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    unstarted text[];
    retrying text[];
    runs text[];
BEGIN
    WITH found AS (
        UPDATE jobs j SET
            woken = CASE WHEN claimed THEN token END,
            run_at = CASE WHEN state IN ('scheduled', 'retrying') THEN least(run_at, now)
                ELSE run_at END
        WHERE id = ANY (ARRAY(SELECT id FROM jobs WHERE id = ANY (ids) ORDER BY id FOR UPDATE))
            AND (finished_at IS NULL AND state <> 'queued') IS TRUE
        RETURNING id, state, phase, claimed
    )
    SELECT array_agg(id) FILTER (WHERE state = 'scheduled'),
        array_agg(id) FILTER (WHERE state = 'retrying'),
        array_agg(id) FILTER (WHERE state = 'waiting' AND phase = 'gather' AND NOT claimed)
    INTO unstarted, retrying, runs FROM found;
    PERFORM proceed(unstarted, true, now), proceed(retrying, false, now), queue_to_gather(runs);
END $$;

-- Queues runs to gather, whether or not their steps have ended.
CREATE OR REPLACE FUNCTION queue_to_gather(ids text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF ids <> '{}' THEN
        WITH queued AS (
            UPDATE jobs SET
                previous_state = state, state = 'queued',
                lane = subqueue_of(queue, name, reserved_for), deadline = NULL, wake_at = NULL
            WHERE id = ANY (ids) RETURNING state, queue, name, previous_state
        )
        INSERT INTO count_changes SELECT state, queue, name, count(*), previous_state
        FROM queued GROUP BY 1, 2, 3, 5;
        PERFORM wake_for(ids);
    END IF;
END $$;

-- Every job finishes here, but for those of `settle_plain`. The rows must be locked.
-- `reported` means that the endings come from the jobs' workers, so their claims end too.
CREATE OR REPLACE FUNCTION finish(endings ending[], reported bool, now bigint) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    recorded text[][];
    ordered text[];
    finished text[];
    leaving text[];
    resting text[];
BEGIN
    IF endings IS NULL OR cardinality(endings) = 0 THEN
        RETURN NULL;
    END IF;
    IF NOT reported THEN
        PERFORM withdraw(ARRAY(SELECT e.at FROM unnest(endings) e));
    END IF;
    WITH ended AS (
        UPDATE jobs j SET
            previous_state = j.state, state = e.state, reason = e.reason, finished_at = now,
            lane = NULL, deadline = NULL, wake_at = NULL,
            claimed = j.claimed AND NOT reported,
            crashes = j.crashes + (e.reason IS NOT DISTINCT FROM {Reason.CRASHED})::int,
            result = coalesce(e.result, j.result), error = e.error,
            payload = coalesce(e.payload, j.payload)
        FROM unnest(endings) e WHERE j.ctid = e.at AND keepalive(j.seq)
        RETURNING j.id, j.state, j.queue, j.name, j.previous_state, is_ordered(j.gates) AS in_line,
            is_quiet(j) AND j.token > 0 AS leaves, is_quiet(j) AND j.parent IS NOT NULL AS rests,
            event_of(j.state, j, j.reason, e.error)
    ), counted AS (
        INSERT INTO count_changes
        SELECT state, queue, name, count(*), previous_state, minute_of(now)
        FROM ended GROUP BY 1, 2, 3, 5
    )
    SELECT array_agg(id), array_agg(id) FILTER (WHERE leaves), array_agg(id) FILTER (WHERE rests),
        array_agg(id) FILTER (WHERE in_line), array_agg(event_of)
    INTO finished, leaving, resting, ordered, recorded FROM ended;
    IF ordered IS NOT NULL THEN
        PERFORM leave_lines(ordered, true);
    END IF;
    PERFORM record(recorded, now), tell_waiters(finished);
    IF leaving IS NOT NULL THEN
        PERFORM free_slots(leaving);
    END IF;
    RETURN resting;
END $$;

-- Unblocks or cancels the dependents of steps that have come to rest, and lowers their runs'
-- `pending`. That may bring more steps to rest, so it repeats until there are none.
CREATE OR REPLACE FUNCTION pass_on(resting text[], now bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    passed text[];
    failed text[];
    freed text[];
    woken_runs text[];
BEGIN
    WHILE resting <> '{}' LOOP
        SELECT array_agg(dependent) FILTER (WHERE passes(j.state, j.optional)),
            array_agg(dependent) FILTER (WHERE NOT passes(j.state, j.optional))
        INTO passed, failed
        FROM jobs j, dependents_of(j.id, j.dependents) dependent
        WHERE j.id = ANY (resting) AND keepalive(j.seq);
        IF failed IS NOT NULL THEN
            resting := resting || cancel_downstream(failed, now);
        END IF;
        IF passed IS NOT NULL THEN
            PERFORM unblock(passed, now);
        END IF;

        WITH told AS (
            UPDATE jobs j SET pending = j.pending - rested.steps
            FROM (
                SELECT parent, count(*) AS steps, array_agg(id) AS ids,
                    bool_and(passes(state, optional)) AS all_passed
                FROM jobs WHERE id = ANY (resting) AND keepalive(seq) GROUP BY parent
            ) rested, LATERAL (SELECT ctid FROM jobs WHERE id = rested.parent FOR UPDATE) run
            WHERE j.ctid = run.ctid
            -- A run that timed out or was woken is already on its way to gather.
            RETURNING j.id, j.pending = 0 AND j.state NOT IN ('queued', 'running') AS is_freed,
                j.pending = 0 OR j.awaited = ANY (rested.ids)
                    OR NOT rested.all_passed AND (j.watching OR j.claimed) AS is_woken
        )
        SELECT array_agg(id) FILTER (WHERE is_freed),
            array_agg(id) FILTER (WHERE is_woken AND NOT is_freed)
        INTO freed, woken_runs FROM told;
        IF woken_runs IS NOT NULL THEN
            PERFORM wake(woken_runs, now);
        END IF;
        resting := proceed(freed, false, now);
    END LOOP;
END $$;

-- Lowers each step's `blockers`, its count of upstreams that have not passed, once for each time
-- that its id is in `ids`.
CREATE OR REPLACE FUNCTION unblock(ids text[], now bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    freed text[];
BEGIN
    WITH told AS (
        UPDATE jobs j SET
            blockers = j.blockers - named.times,
            run_at = CASE WHEN j.blockers = named.times THEN greatest(j.run_at, now)
                ELSE j.run_at END
        FROM (SELECT id, count(*) AS times FROM unnest(ids) id GROUP BY id) named,
            LATERAL (SELECT ctid FROM jobs WHERE id = named.id OFFSET 0) step
        WHERE j.ctid = step.ctid AND j.finished_at IS NULL AND keepalive(j.seq)
        RETURNING j.id, j.blockers
    )
    SELECT array_agg(id) INTO freed FROM told WHERE blockers = 0;
    PERFORM proceed(freed, true, now);
END $$;

-- Cancels these steps and all that depend on them: in one go, as a chain can be very long.
CREATE OR REPLACE FUNCTION cancel_downstream(ids text[], now bigint) RETURNS text[]
LANGUAGE plpgsql AS $$
BEGIN
    RETURN finish(ARRAY(
        WITH RECURSIVE doomed (id) AS (
            SELECT unnest(ids) COLLATE "C"
            UNION
            SELECT dependent FROM doomed, LATERAL (
                SELECT id, dependents FROM jobs
                WHERE id = doomed.id AND finished_at IS NULL AND keepalive(seq) OFFSET 0
            ) j, dependents_of(j.id, j.dependents) dependent
        )
        SELECT (j.ctid, 'cancelled', {Reason.UPSTREAM_FAILED}, NULL, NULL, NULL)::ending
        FROM doomed, LATERAL (
            SELECT ctid, seq FROM jobs
            WHERE id = doomed.id AND finished_at IS NULL AND keepalive(seq)
            FOR UPDATE
        ) j ORDER BY j.seq
    ), false, now);
END $$;

-- Resets finished jobs for a redrive. They are `waiting` until `proceed` is called.
CREATE OR REPLACE FUNCTION revive(ids text[], restart bool, now bigint, request_id text = NULL)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    recorded text[][];
    afresh text[];
BEGIN
    WITH revived AS (
        UPDATE jobs j SET
            history = archived(
                j, CASE WHEN reason = {Reason.CRASHED} THEN 'crashed' ELSE state END, error, now
            ),
            phase = CASE WHEN expansion_id IS NULL THEN phase
                WHEN restart THEN 'run' ELSE 'resume' END,
            run_at = CASE WHEN started OR phase = 'prepare' AND token > 0 THEN now
                ELSE greatest(run_at, now) END,
            request = coalesce(request_id, request), previous_state = state,
            state = 'waiting', attempts = 0, crashes = 0, suspicion = 0, blockers = 0,
            started = false, closing = false, timed_out = false, started_at = NULL,
            finished_at = NULL, reason = NULL, error = NULL, failures_by_policy = NULL,
            progress = NULL, result = NULL, cancelling = NULL
        WHERE id = ANY (ids) AND keepalive(seq)
        RETURNING id, seq, phase, token, state, queue, name, previous_state,
            event_of('enqueued', j, {Reason.REDRIVEN}, NULL)
    ), counted AS (
        INSERT INTO count_changes SELECT state, queue, name, count(*), previous_state
        FROM revived GROUP BY 1, 2, 3, 5
    )
    SELECT array_agg(event_of ORDER BY seq),
        array_agg(id) FILTER (WHERE phase = 'prepare' AND token > 0)
    INTO recorded, afresh FROM revived;
    PERFORM drop_owned_documents(afresh);
    PERFORM record(recorded, now);
END $$;
