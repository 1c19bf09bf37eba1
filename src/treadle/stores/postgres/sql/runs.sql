-- What happens to the children of a run together. Callers hold the lock of its root.

-- Locks and returns what is unfinished below a run, parents before their children.
-- Whatever is below a finished job has finished too.
CREATE OR REPLACE FUNCTION unfinished_below(run_id text) RETURNS TABLE (at tid, busy bool)
LANGUAGE sql AS $$
    WITH RECURSIVE below AS (
        SELECT id, brood, pending, seq, 0 AS depth FROM jobs WHERE id = run_id
        UNION ALL
        SELECT child.*, depth + 1 FROM below, LATERAL (
            SELECT id, brood, pending, seq FROM jobs
            WHERE below.pending > 0 AND in_brood(id, below.brood) AND finished_at IS NULL
                AND pulse(seq) OFFSET 0
        ) child
    )
    SELECT j.* FROM below, LATERAL (
        SELECT ctid, claimed OR phase = 'gather' FROM jobs WHERE id = below.id AND pulse(seq)
        FOR UPDATE
    ) j
    WHERE depth > 0 ORDER BY depth, seq
$$;

CREATE OR REPLACE FUNCTION cancel_below(run_id text, why text, now bigint) RETURNS text[]
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM ring();
    RETURN finish(ARRAY(
        SELECT (at, 'cancelled', why, NULL, NULL)::ending FROM unfinished_below(run_id)
    ), false, now);
END $$;

CREATE OR REPLACE FUNCTION time_out(run_id text, now bigint) RETURNS text[] LANGUAGE plpgsql AS $$
BEGIN
    UPDATE jobs SET
        state = 'queued', lane = stream_of(queue, name), timed_out = true, deadline = NULL,
        wake_at = NULL
    WHERE id = run_id AND finished_at IS NULL;
    RETURN CASE WHEN FOUND THEN cancel_below(run_id, {Reason.RUN_TIMED_OUT}, now) END;
END $$;

CREATE OR REPLACE FUNCTION end_early(run_id text, now bigint) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    closers tid[];
    skipped ending[];
BEGIN
    SELECT array_agg(at) FILTER (WHERE busy),
        array_agg((at, 'skipped', {Reason.RUN_ENDED}, NULL, NULL)::ending) FILTER (WHERE NOT busy)
    INTO closers, skipped FROM unfinished_below(run_id);
    UPDATE jobs SET closing = true WHERE ctid = ANY (closers);
    RETURN finish(skipped, false, now);
END $$;

-- Replaces the run's children. An expansion is a brood, a plan and the steps for `insert_jobs`.
CREATE OR REPLACE FUNCTION expand(run_id text, expansion jsonb, now bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    steps jsonb := expansion->2;
    run record;
BEGIN
    SELECT brood, coalesce(root, id) AS root INTO run FROM jobs WHERE id = run_id;
    IF run.brood IS NOT NULL THEN
        PERFORM delete_broods(ARRAY[run.brood]);
    END IF;
    UPDATE jobs SET
        brood = expansion->>0, plan = expansion->>1, size = jsonb_array_length(steps),
        pending = jsonb_array_length(steps)
    WHERE id = run_id;
    PERFORM send_pulse(), insert_jobs(steps, run_id, run.root, now);
END $$;

-- Redrives the children that do not pass.
CREATE OR REPLACE FUNCTION resume(run_id text, now bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    its_brood text := (SELECT brood FROM jobs WHERE id = run_id);
    again text[] := ARRAY(
        SELECT id FROM jobs
        WHERE in_brood(id, its_brood) AND NOT passes(state, optional) AND pulse(seq)
    );
BEGIN
    UPDATE jobs SET pending = cardinality(again) WHERE id = run_id;
    PERFORM revive(again, false, now);
    UPDATE jobs j SET blockers = named.times
    FROM (
        SELECT dependent, count(*) AS times FROM jobs, dependents_of(id, dependents) dependent
        WHERE id = ANY (again) AND pulse(seq) GROUP BY dependent
    ) named, LATERAL (SELECT ctid FROM jobs WHERE id = named.dependent OFFSET 0) step
    WHERE j.ctid = step.ctid AND pulse(j.seq);
    PERFORM proceed(ARRAY(SELECT id FROM jobs WHERE id = ANY (again) AND blockers = 0), true, now);
END $$;

-- Deletes every job of these broods and of the broods below them.
CREATE OR REPLACE FUNCTION delete_broods(broods text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    WHILE broods IS NOT NULL LOOP
        WITH gone AS (
            DELETE FROM jobs j
            USING unnest(broods) doomed,
                LATERAL (SELECT ctid FROM jobs WHERE in_brood(id, doomed) OFFSET 0) child
            WHERE j.ctid = child.ctid AND pulse(j.seq) RETURNING j.brood
        )
        SELECT array_agg(brood) INTO broods FROM gone WHERE brood IS NOT NULL;
    END LOOP;
END $$;
