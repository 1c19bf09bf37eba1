-- Timers: jobs that fall due or expire, and runs that time out.

-- Queues, expires or times out the jobs whose time has come, but for those that others have locked.
-- True if there may be more.
CREATE OR REPLACE FUNCTION fire_timers(now bigint) RETURNS bool LANGUAGE plpgsql AS $$
DECLARE
    due text[] := ARRAY(
        SELECT j.id FROM (
            SELECT id, root FROM jobs WHERE wake_at <= now ORDER BY wake_at OFFSET 0
        ) j, LATERAL (
            SELECT FROM jobs WHERE id = coalesce(j.root, j.id) FOR UPDATE SKIP LOCKED
        ) root LIMIT {BATCH}
    );
    late record;
    expired text[];
    resting text[];
BEGIN
    IF due = '{}' THEN
        RETURN false;
    END IF;
    PERFORM proceed(ARRAY(
        SELECT id FROM jobs WHERE id = ANY (due) AND state IN ('scheduled', 'retrying') FOR UPDATE
    ), false, now);
    FOR late IN
        SELECT j.* FROM unnest(due) WITH ORDINALITY timer (id, place), LATERAL (
            SELECT id, phase, recheck FROM jobs WHERE id = timer.id AND deadline <= now FOR UPDATE
        ) j ORDER BY timer.place
    LOOP
        IF late.phase = 'gather' AND late.recheck THEN
            PERFORM wake(ARRAY[late.id], now);
        ELSIF late.phase = 'gather' THEN
            resting := resting || expire(expired, now) || time_out(late.id, now);
            expired := NULL;
        ELSE
            expired := expired || late.id;
        END IF;
    END LOOP;
    PERFORM pass_on(resting || expire(expired, now), now);
    RETURN cardinality(due) = {BATCH};
END $$;

CREATE OR REPLACE FUNCTION expire(ids text[], now bigint) RETURNS text[] LANGUAGE plpgsql AS $$
BEGIN
    RETURN finish(ARRAY(
        SELECT (ctid, 'expired', NULL, NULL, NULL, NULL)::ending FROM jobs
        WHERE id = ANY (ids) AND finished_at IS NULL ORDER BY deadline, seq
    ), false, now);
END $$;

-- The time until the next timer or awaited token. A timer that was already due at `fired` belongs
-- to a job that `fire_timers` found locked, perhaps by a caller's long transaction. The worker is
-- told to wait a little for that one, since asking again at once would spin.
CREATE OR REPLACE FUNCTION time_to_next(fired bigint, clock bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    due bigint;
    missed bool;
BEGIN
    SELECT least(
        (SELECT wake_at FROM jobs WHERE wake_at > fired ORDER BY wake_at LIMIT 1),
        (SELECT opens_at FROM throttles WHERE awaited AND opens_at > fired ORDER BY 1 LIMIT 1),
        (SELECT wake_at FROM limit_settings WHERE wake_at IS NOT NULL ORDER BY 1 LIMIT 1)
    ), (SELECT wake_at FROM jobs WHERE wake_at <= fired ORDER BY wake_at DESC LIMIT 1) IS NOT NULL
    INTO due, missed;
    RETURN least(
        CASE WHEN due IS NOT NULL THEN greatest(due - time_by(clock), 0) END,
        CASE WHEN missed THEN {LOOK_AGAIN} END
    );
END $$;

CREATE OR REPLACE FUNCTION drain(of_name text, of_queue text, most bigint, now bigint)
RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    matching bigint[] := matching_groups(
        '{"scheduled"}', nullif(ARRAY[of_name], ARRAY[NULL]),
        nullif(ARRAY[of_queue], ARRAY[NULL]), false
    );
    ids text[] := ARRAY(
        SELECT j.id FROM unnest(matching) wanted, LATERAL (
            SELECT id FROM jobs j WHERE is_in_group(j, wanted)
            ORDER BY seq FOR UPDATE SKIP LOCKED
        ) j LIMIT most
    );
BEGIN
    UPDATE jobs SET run_at = least(run_at, now) WHERE id = ANY (ids);
    PERFORM proceed(ids, true, now);
    RETURN ids;
END $$;
