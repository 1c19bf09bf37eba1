-- Operations on all the steps of a run: inserting, cancelling, resuming and deleting them. Callers
-- hold the lock of the run's root.

-- Locks and returns what is unfinished below a run, parents before their steps. It leaves out
-- undos, and what a cancel has reached already.
CREATE OR REPLACE FUNCTION unfinished_below(run_id text)
RETURNS TABLE (at tid, busy bool, protected bool) LANGUAGE sql AS $$
    WITH RECURSIVE below AS (
        SELECT id, expansion_id, pending, seq, 0 AS depth FROM jobs WHERE id = run_id
        UNION ALL
        SELECT inner_step.*, depth + 1 FROM below, LATERAL (
            SELECT id, expansion_id, pending, seq FROM jobs
            WHERE below.pending > 0 AND in_expansion(id, below.expansion_id) AND finished_at IS NULL
                AND cancelling IS NULL AND protection IS DISTINCT FROM {Protection.ALL}
                AND keepalive(seq) OFFSET 0
        ) inner_step
    )
    SELECT j.* FROM below, LATERAL (
        SELECT ctid, claimed OR phase = 'gather', is_protected(job) FROM jobs job
        WHERE id = below.id AND keepalive(seq) FOR UPDATE
    ) j
    WHERE depth > 0 ORDER BY depth, seq
$$;

CREATE OR REPLACE FUNCTION cancel_below(run_id text, why text, now bigint) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    spared tid[];
    cancelled ending[];
BEGIN
    SELECT array_agg(at) FILTER (WHERE protected),
        array_agg((at, 'cancelled', why, NULL, NULL, NULL)::ending) FILTER (WHERE NOT protected)
    INTO spared, cancelled FROM unfinished_below(run_id);
    PERFORM wake_workers(), put_off_cancel(spared, why, now);
    RETURN finish(cancelled, false, now);
END $$;

-- Marks protected jobs as `cancelling`. The runs among them gather when they are quiet.
CREATE OR REPLACE FUNCTION put_off_cancel(spared tid[], why text, now bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    runs text[];
BEGIN
    WITH marked AS (
        UPDATE jobs SET cancelling = why, awaited = NULL, watching = false, deadline = NULL
        WHERE ctid = ANY (spared) RETURNING id, phase
    )
    SELECT array_agg(id) INTO runs FROM marked WHERE phase = 'gather';
    PERFORM proceed(runs, false, now);
END $$;

CREATE OR REPLACE FUNCTION time_out(run_id text, now bigint) RETURNS text[] LANGUAGE plpgsql AS $$
BEGIN
    -- A run above it may have timed out just now.
    UPDATE jobs SET timed_out = true WHERE id = run_id AND deadline IS NOT NULL;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    PERFORM queue_to_gather(ARRAY[run_id]);
    RETURN cancel_below(run_id, {Reason.RUN_TIMED_OUT}, now);
END $$;

CREATE OR REPLACE FUNCTION end_early(run_id text, now bigint) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    closers tid[];
    skipped ending[];
BEGIN
    -- Any outcome that the run has under way may add steps, so it is discarded.
    WITH stopped AS (
        UPDATE jobs SET state = 'waiting' WHERE id = run_id AND state = 'running'
        RETURNING state, queue, name
    )
    INSERT INTO count_changes SELECT *, 1, 'running' FROM stopped;
    SELECT array_agg(at) FILTER (WHERE busy),
        array_agg((at, 'skipped', {Reason.RUN_ENDED}, NULL, NULL, NULL)::ending)
            FILTER (WHERE NOT busy)
    INTO closers, skipped FROM unfinished_below(run_id);
    UPDATE jobs SET closing = true WHERE ctid = ANY (closers);
    RETURN finish(skipped, false, now);
END $$;

-- Does what an `Expansion` asks for ahead of its new steps. The run's own row is up to date.
CREATE OR REPLACE FUNCTION prepare_to_extend(run_id text, expansion jsonb, now bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    above text := CASE WHEN (expansion->{Expansion.protects})::bool THEN run_id END;
BEGIN
    IF expansion->{Expansion.again} <> '[]' THEN
        PERFORM resume(run_id, ARRAY(
            SELECT (expansion->>{Expansion.expansion_id}) || '.' || place
            FROM jsonb_array_elements_text(expansion->{Expansion.again}) place
        ), now);
    END IF;
    WHILE above IS NOT NULL LOOP
        UPDATE jobs SET protection = {Protection.UNDOS} WHERE id = above AND protection IS NULL
        RETURNING parent INTO above;
    END LOOP;
END $$;

-- Makes new steps wait for earlier ones, which may have ended. After its own fields, the
-- `Expansion` has the new dependents of those, by position.
CREATE OR REPLACE FUNCTION join_earlier(expansion jsonb, now bigint) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    prefix text := (expansion->>{Expansion.expansion_id}) || '.';
    passed text[];
    failed text[];
    resting text[];
BEGIN
    WITH upstream AS (
        SELECT j.*, added FROM jsonb_each(expansion->-1) earlier (place, added), LATERAL (
            SELECT ctid AS at, id, passes(state, optional), finished_at FROM jobs
            WHERE id = prefix || place AND keepalive(seq) FOR UPDATE
        ) j
    ), joined AS (
        UPDATE jobs j SET dependents = coalesce(dependents, '[]') || added FROM upstream
        WHERE j.ctid = upstream.at AND NOT upstream.passes
    )
    SELECT array_agg(dependent) FILTER (WHERE passes),
        array_agg(dependent) FILTER (WHERE NOT passes)
    INTO passed, failed FROM upstream, dependents_of(id, added) dependent
    WHERE finished_at IS NOT NULL;
    IF failed IS NOT NULL THEN
        resting := cancel_downstream(failed, now);
    END IF;
    PERFORM unblock(passed, now);
    RETURN resting;
END $$;

-- Redrives these steps of a run, or else those that did not pass.
CREATE OR REPLACE FUNCTION resume(run_id text, chosen text[], now bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    its_expansion_id text := (SELECT expansion_id FROM jobs WHERE id = run_id);
    again text[] := coalesce(chosen, ARRAY(
        SELECT id FROM jobs
        WHERE in_expansion(id, its_expansion_id) AND NOT passes(state, optional) AND keepalive(seq)
    ));
BEGIN
    UPDATE jobs SET pending = pending + cardinality(again) WHERE id = run_id;
    PERFORM revive(again, false, now);
    UPDATE jobs j SET blockers = named.times
    FROM (
        SELECT dependent, count(*) AS times FROM jobs, dependents_of(id, dependents) dependent
        WHERE id = ANY (again) AND keepalive(seq) GROUP BY dependent
    ) named, LATERAL (SELECT ctid FROM jobs WHERE id = named.dependent OFFSET 0) step
    WHERE j.ctid = step.ctid AND keepalive(j.seq);
    PERFORM proceed(ARRAY(SELECT id FROM jobs WHERE id = ANY (again) AND blockers = 0), true, now);
END $$;

-- Deletes every job of these expansions and of the expansions below them.
CREATE OR REPLACE FUNCTION delete_expansions(expansion_ids text[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    ids text[];
BEGIN
    WHILE expansion_ids IS NOT NULL LOOP
        WITH gone AS (
            DELETE FROM jobs j
            USING unnest(expansion_ids) doomed,
                LATERAL (SELECT ctid FROM jobs WHERE in_expansion(id, doomed) OFFSET 0) inner_step
            WHERE j.ctid = inner_step.ctid AND keepalive(j.seq) RETURNING j.id, j.expansion_id
        )
        SELECT array_agg(id), array_agg(expansion_id) FILTER (WHERE expansion_id IS NOT NULL)
        INTO ids, expansion_ids FROM gone;
        PERFORM drop_owned_documents(ids);
    END LOOP;
END $$;
