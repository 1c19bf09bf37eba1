-- Cancelling, redriving and rescheduling.
--
-- Workers lock their jobs' rows in no fixed order, so a request for several jobs must not wait for
-- one of them. It answers null for each that it could not lock, and the caller asks for that alone.

-- Locks a job's root and then the job. All its fields are null if there is no such job.
CREATE OR REPLACE FUNCTION locked(job_id text) RETURNS jobs LANGUAGE plpgsql AS $$
DECLARE
    job jobs;
BEGIN
    PERFORM lock_roots(ARRAY[job_id]);
    SELECT * INTO job FROM jobs WHERE id = job_id FOR UPDATE;
    RETURN job;
END $$;

-- Locks what it can of a request's jobs, and gives a row for each id, in order. `job` is null for
-- one that it did not lock, and `answer` is null unless the job is missing or this is a repeat.
CREATE OR REPLACE FUNCTION requested(ids text[], request_id text)
RETURNS TABLE (job jobs, answer text) LANGUAGE plpgsql AS $$
DECLARE
    alone bool := cardinality(ids) = 1;
BEGIN
    PERFORM locked(ids[1]) WHERE alone;
    RETURN QUERY SELECT found.j, CASE
        WHEN alone AND found.id IS NULL THEN {Answer.MISSING}
        WHEN found.request = request_id THEN {Answer.DONE}
    END FROM unnest(ids) asked LEFT JOIN LATERAL (
        SELECT j, id, request FROM jobs j WHERE id = asked AND (alone OR parent IS NULL)
        FOR UPDATE SKIP LOCKED
    ) found ON true;
END $$;

CREATE OR REPLACE FUNCTION cancel(ids text[], request_id text, why text, now bigint) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    answers text[];
    chosen text[];
    spared tid[];
    cancelled ending[];
    runs text[];
    run_id text;
    resting text[];
BEGIN
    SELECT array_agg(coalesce(answer, fresh)),
        array_agg((job).id) FILTER (WHERE answer IS NULL AND fresh = {Answer.DONE})
    INTO answers, chosen FROM requested(ids, request_id), LATERAL (SELECT CASE
        WHEN (job).id IS NULL THEN NULL
        WHEN (job).finished_at IS NOT NULL OR (job).cancelling <> {Reason.RESTARTED}
            OR (job).protection = {Protection.ALL} THEN {Answer.WRONG_STATE}
        ELSE {Answer.DONE}
    END) judged (fresh);
    IF chosen IS NULL THEN
        RETURN answers;
    END IF;

    WITH marked AS (
        UPDATE jobs j SET request = request_id WHERE id = ANY (chosen)
        RETURNING ctid AS at, id, pending, is_protected(j) AS protected
    )
    SELECT array_agg(at) FILTER (WHERE protected),
        array_agg((at, 'cancelled', why, NULL, NULL, NULL)::ending) FILTER (WHERE NOT protected),
        coalesce(array_agg(id) FILTER (WHERE pending > 0), '{}')
    INTO spared, cancelled, runs FROM marked;
    PERFORM wake_workers(), put_off_cancel(spared, why, now);
    resting := finish(cancelled, false, now);
    FOREACH run_id IN ARRAY runs LOOP
        resting := resting || cancel_below(run_id, {Reason.RUN_CANCELLED}, now);
    END LOOP;
    PERFORM pass_on(resting, now);
    RETURN answers;
END $$;

CREATE OR REPLACE FUNCTION idempotency_hash(unique_key jsonb) RETURNS bytea
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN unique_key->>{Unique.mode} = 'idempotent'
        THEN key_hash(unique_key->>{Unique.key}) END
$$;

CREATE OR REPLACE FUNCTION redrive(ids text[], request_id text, restart bool, now bigint)
RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    wanted bytea[] := ARRAY(
        SELECT idempotency_hash(unique_key) FROM jobs
        WHERE id = ANY (ids) AND unique_key IS NOT NULL
    );
    answers text[];
    chosen text[];
    keyed record;
    holder text;
BEGIN
    PERFORM FROM unique_keys WHERE hash = ANY (wanted) ORDER BY hash FOR UPDATE;
    SELECT array_agg(coalesce(answer, fresh)),
        array_agg((job).id) FILTER (WHERE answer IS NULL AND fresh = {Answer.DONE})
    INTO answers, chosen FROM requested(ids, request_id), LATERAL (SELECT CASE
        WHEN (job).id IS NULL THEN NULL
        WHEN (job).parent IS NOT NULL THEN {Answer.IS_STEP}
        WHEN (job).state NOT IN {REDRIVABLE} THEN {Answer.WRONG_STATE}
        ELSE {Answer.DONE}
    END) judged (fresh);

    -- A job that was the last to take its key, and has no rival here, simply keeps it.
    FOR keyed IN
        SELECT hash, array_agg(asked ORDER BY place) AS ids
        FROM unnest(chosen) WITH ORDINALITY list (asked, place), LATERAL (
            SELECT idempotency_hash(unique_key) AS hash FROM jobs WHERE id = asked OFFSET 0
        ) j WHERE wanted <> '{}' AND hash IS NOT NULL GROUP BY hash
        HAVING array_agg(asked) <> ARRAY(SELECT job FROM unique_keys k WHERE k.hash = j.hash)
        ORDER BY hash
    LOOP
        holder := take_key(keyed.hash, keyed.ids[1], now);
        FOR i IN 1 .. cardinality(keyed.ids) LOOP
            CONTINUE WHEN keyed.ids[i] = holder;
            answers[array_position(ids, keyed.ids[i])] := {Answer.KEY_TAKEN};
            chosen := array_remove(chosen, keyed.ids[i]);
        END LOOP;
    END LOOP;

    IF chosen <> '{}' THEN
        -- A caller whose snapshot shows a key as about to lapse must find that its row has changed.
        UPDATE unique_keys SET job = job WHERE hash = ANY (wanted) AND job = ANY (chosen);
        PERFORM drop_owned_documents(chosen) WHERE restart;
        PERFORM revive(chosen, restart, now, request_id);
        PERFORM proceed(chosen, true, now);
    END IF;
    RETURN answers;
END $$;

CREATE OR REPLACE FUNCTION reschedule(job_id text, due bigint, now bigint) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    job jobs := locked(job_id);
BEGIN
    IF job.id IS NULL THEN
        RETURN {Answer.MISSING};
    ELSIF job.run_at = due THEN
        RETURN {Answer.DONE};
    ELSIF job.finished_at IS NOT NULL OR job.claimed OR job.phase = 'gather' THEN
        RETURN {Answer.WRONG_STATE};
    END IF;
    IF due > now THEN  -- A job that stays due keeps its place in a line.
        PERFORM withdraw(ARRAY(SELECT ctid FROM jobs WHERE id = job_id));
    END IF;
    UPDATE jobs SET run_at = due WHERE id = job_id;
    PERFORM proceed(ARRAY[job_id], NOT job.started AND job.blockers = 0, now);
    RETURN {Answer.DONE};
END $$;

-- Gives a job its result from outside. As with a cancel, any claim on it is discarded. The caller
-- holds the locks on the job and its root.
CREATE OR REPLACE FUNCTION succeed(job_id text, its_result text, now bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    job record;
    resting text[];
BEGIN
    SELECT ctid, parent, ends_run AND NOT closing AS ends_run INTO job FROM jobs WHERE id = job_id;
    resting := finish(
        ARRAY[(job.ctid, 'succeeded', NULL, its_result, NULL, NULL)::ending], false, now
    );
    IF job.ends_run THEN
        resting := resting || end_early(job.parent, now);
    END IF;
    PERFORM pass_on(resting, now);
END $$;
