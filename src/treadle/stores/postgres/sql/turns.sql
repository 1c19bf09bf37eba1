-- Claiming a batch of jobs, in which the queues of one priority take turns.
--
-- When very many queues have jobs, a claim looks at only {MANY_QUEUES} of them at a time. It goes
-- round them by name, from about where the worker has got to.

-- For each queue, the best rank beyond `beyond` of its ungated jobs and open lanes. It may have
-- nothing of that rank to give, as a job may be out of scope, and an open lane may yet prove shut.
CREATE OR REPLACE FUNCTION queue_ranks(
    queues text[], ready subqueue[], with_lanes subqueue[], beyond bigint
) RETURNS TABLE (queue text, rank bigint) LANGUAGE sql STABLE AS $$
    SELECT queue, min(rank) FROM (
        SELECT wanted AS queue, first.rank FROM unnest(queues) wanted, LATERAL (
            SELECT -priority AS rank FROM jobs j
            WHERE is_ready(j) AND queue = wanted AND -priority > beyond
            ORDER BY -priority, seq LIMIT 1
        ) first WHERE ready IS NULL
        UNION ALL
        SELECT s.queue, first.rank FROM unnest(ready) s, LATERAL (
            SELECT -priority AS rank FROM jobs WHERE lane = s.subqueue AND -priority > beyond
            ORDER BY -priority, seq LIMIT 1
        ) first
        UNION ALL
        SELECT s.queue, first.rank FROM unnest(with_lanes) s, LATERAL (
            SELECT rank FROM lanes WHERE gate = 0 AND -subqueue = -s.subqueue AND rank > beyond
            ORDER BY rank, turn, head LIMIT 1
        ) first
    ) fronts GROUP BY queue
$$;

-- No ungated job of any queue has a better rank than this.
CREATE OR REPLACE FUNCTION best_possible_rank() RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN -coalesce((
        SELECT priority FROM jobs WHERE CASE WHEN lane > 0 THEN priority END > 0
        ORDER BY priority DESC LIMIT 1
    ), 0);
END $$;

-- Notes the queues' settings, and takes the gate lock if they or any lanes call for it. `gated`
-- says that the lanes may need a look, and then that they do. `behind` says that they have more
-- notices to take in.
CREATE OR REPLACE FUNCTION prepare_to_claim(
    INOUT c claiming, INOUT gated bool, clock bigint, OUT behind bool
) LANGUAGE plpgsql AS $$
DECLARE
    limited bool;
    ignored text := pg_advisory_xact_lock_shared(lock_named('queues'));
BEGIN
    IF EXISTS (SELECT FROM queue_settings) THEN
        SELECT bool_or(concurrency IS NOT NULL AND NOT paused AND is_served(name, c)),
            jsonb_object_agg(name, 0) FILTER (WHERE paused)
        INTO limited, c.room FROM queue_settings;
    END IF;
    c.now := time_by(clock);
    gated := gated AND lanes_need_a_look(c);
    IF gated OR limited THEN
        PERFORM pg_advisory_xact_lock(lock_named('gates'));
        c.now := time_by(clock);
    END IF;
    IF limited THEN
        c.room := queue_room();
    END IF;
    behind := gated AND apply_notices(c.free, c.now);
    c.in_vain := 0;
    c.bytes := 0;
    c.chosen := '{}';
END $$;

-- About where the worker has got to in going round the queues. It is not the very last that had a
-- turn, since that may be one that gets urgent jobs all the time.
CREATE OR REPLACE FUNCTION queue_reached(c claiming) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(c.turns[cardinality(c.turns) - {RECENT_QUEUES}], '')
$$;

-- The queues in scope that have ungated jobs, or the next {MANY_QUEUES} of them.
CREATE OR REPLACE FUNCTION next_queues(c claiming) RETURNS text[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    reached text := queue_reached(c);
    queues text[] := ready_queues(c, reached, {MANY_QUEUES});
BEGIN
    IF reached = '' OR cardinality(queues) = {MANY_QUEUES} THEN
        RETURN queues;
    END IF;
    RETURN queues || ARRAY(
        SELECT queue FROM unnest(ready_queues(c, '', {MANY_QUEUES} - cardinality(queues))) queue
        WHERE queue <= reached COLLATE "C"
    );
END $$;

-- Gives each `waiting` queue a turn of up to `most` jobs, of rank `worst` or better. Unless it is
-- to stop at `one_lap`, those that fill their turns get more.
CREATE OR REPLACE FUNCTION take_turns(
    INOUT c claiming, waiting text[], most int, worst bigint, gated_queues text[], one_lap bool
) LANGUAGE plpgsql AS $$
DECLARE
    served text[] := c.served;
    queue text;
    again text[];
    was_free int;
BEGIN
    WHILE waiting <> '{}' LOOP
        again := '{}';
        FOREACH queue IN ARRAY waiting LOOP
            EXIT WHEN c.free = 0 OR c.bytes >= {CLAIM_BYTES};
            was_free := c.free;
            c.served := ARRAY[queue];
            c := choose(c, queue, least(most, c.free), worst, queue = ANY (gated_queues));
            IF c.free = was_free THEN
                c.in_vain := c.in_vain + 1;
            ELSE
                c.turns := array_remove(c.turns, queue) || queue;
            END IF;
            IF was_free - c.free = most AND NOT one_lap THEN
                again := again || queue;
            END IF;
        END LOOP;
        c := start_chosen(c);
        waiting := again;
    END LOOP;
    c.served := served;
END $$;

-- Works down the priorities. At each, the queues that have it take turns until they run dry.
CREATE OR REPLACE FUNCTION claim(INOUT c claiming, any_lanes bool, bookmark jsonb, clock bigint)
LANGUAGE plpgsql AS $$
DECLARE
    prepared record := prepare_to_claim(c, any_lanes, clock);
    turn int := (c.free + {TURNS} - 1) / {TURNS};
    levels_left int := c.free + 32;
    queues text[];
    with_lanes subqueue[];
    gated_queues text[] := '{}';
    crowded bool;  -- whether there may be more than these `queues`
    done bigint := -9223372036854775807;  -- the ranks up to this have had their turns
    best_rank bigint;
    worst bigint;
    waiting text[];
BEGIN
    c := prepared.c;
    LOOP
        IF c.ready IS NULL AND (c.root IS NOT NULL OR c.in_vain > 8) THEN
            c.ready := ready_subqueues(c);
        END IF;
        IF c.ready IS NULL THEN
            queues := next_queues(c);
        ELSE
            SELECT coalesce(array_agg(s), '{}'), coalesce(array_agg(DISTINCT s.queue), '{}')
            INTO c.ready, queues FROM unnest(c.ready) s
            WHERE in_scope(s.queue, s.name, s.reserved_for, c);
        END IF;
        crowded := c.ready IS NULL AND cardinality(queues) = {MANY_QUEUES};
        IF prepared.gated THEN
            with_lanes := leading_subqueues(c, done, '{}', 1);
            gated_queues := ARRAY(SELECT queue FROM unnest(with_lanes));
        END IF;
        EXIT WHEN queues = '{}' AND NOT prepared.gated;
        IF c.root IS NOT NULL OR (queues || gated_queues)[1] = ALL (queues || gated_queues) THEN
            c := choose_alone(c, queues[1], prepared.gated, bookmark);
            c := start_chosen(c);
            EXIT;
        END IF;

        -- A queue that is alone at its rank has no rival until it comes down to another's.
        SELECT array_agg(queue ORDER BY
                array_position(c.turns, queue) NULLS FIRST,
                cardinality(c.turns) >= {ORDER_HEEDED} AND queue <= queue_reached(c) COLLATE "C",
                queue COLLATE "C"
            ) FILTER (WHERE rank = best),
            min(rank),
            CASE WHEN count(*) FILTER (WHERE rank = best) > 1 THEN min(rank)
                ELSE min(rank) FILTER (WHERE rank > best) - 1 END
        INTO waiting, best_rank, worst FROM (
            SELECT *, min(rank) OVER () AS best FROM queue_ranks(queues, c.ready, with_lanes, done)
        ) ranked;
        IF NOT crowded THEN
            done := worst;
        ELSIF cardinality(waiting) > {RECENT_QUEUES} AND best_rank <= best_possible_rank() THEN
            waiting := waiting[: cardinality(waiting) - {RECENT_QUEUES}];
        ELSE  -- The turn may belong to a queue that was not looked at.
            c.ready := ready_subqueues(c);
            CONTINUE;
        END IF;
        c := take_turns(
            c, waiting, CASE WHEN crowded OR cardinality(waiting) > 1 THEN turn ELSE c.free END,
            worst, gated_queues, crowded
        );
        levels_left := levels_left - 1;
        IF levels_left = 0 OR c.bytes >= {CLAIM_BYTES} THEN
            c.wake_in := 0;
        END IF;
        EXIT WHEN c.free = 0 OR c.wake_in = 0 OR worst IS NULL;
    END LOOP;
    c.wake_in := CASE WHEN c.free = 0 THEN NULL WHEN prepared.behind THEN 0 ELSE c.wake_in END;
END $$;
