-- Slots and throttles. A gate is a JSON array with the fields of `Gate`.
--
-- Slots are counted, not kept in a counter. A throttle is kept as the time at which its bucket is
-- full again; each token taken moves that on by one interval.

-- The first jobs of these lanes, as offers in the order of their turns. If the offers before a job
-- would fill one of its gates, that gate is in its `shut`. The last offer has `edge` set, which
-- tells the claim to fetch more. No slot or token is taken here, because the claim may use only the
-- first few offers. An offer's gates have the sizes that are in force.
--
-- An offer's `seq` is the highest of any offer up to it. So the claim can sort offers together with
-- ungated jobs by `seq`, and the offers stay in this order.
CREATE OR REPLACE FUNCTION gated_offers(first front, only_root text, free int, now bigint)
RETURNS offer[] LANGUAGE plpgsql AS $$
DECLARE
    depth int := CASE WHEN first.has_more THEN 1 ELSE free / greatest(first.gate_sets, 1) + 1 END;
    next offer;
    offers offer[];
    latest bigint := 0;
    stopped tid[] := '{}';
    known bigint[] := '{}';  -- the gates met so far
    levels bigint[];         -- for each, the slots taken or when its bucket is full
    sizes bigint[];          -- for each, what the settings of its limit say, if anything
    intervals bigint[];
    limits text[] := '{}';   -- the kinds and names of the gates met so far
    shared limit_settings[]; -- for each, what applies to all its keys
    its_limit text;
    own int[];               -- where in those the job's gates are
    one jsonb;
    steered record;
    size bigint;
    token_interval bigint;
    place int;
BEGIN
    IF first.lanes IS NULL THEN
        RETURN NULL;
    END IF;
    FOR next IN
        SELECT at, first.rank, seq, queue, bytes, lap > depth, lane, id, gates, NULL, name FROM (
            SELECT j.*, l.ctid AS lane, l.turn, l.name,
                CASE WHEN j.at IS NULL THEN 0
                    ELSE row_number() OVER (PARTITION BY l.gate_set ORDER BY j.seq) END AS lap
            FROM (SELECT ctid, * FROM lanes WHERE ctid = ANY (first.lanes) OFFSET 0) l
            LEFT JOIN LATERAL (
                SELECT ctid AS at, seq, queue, claim_bytes(j) AS bytes, id, gates FROM jobs j
                WHERE lane = gated_lane(l.gate_set, l.subqueue) AND -priority <= first.rank
                    AND is_claimable(j, only_root, now) AND NOT is_behind(id, gates)
                ORDER BY -priority, seq LIMIT depth FOR UPDATE SKIP LOCKED
            ) j ON true
        ) lined_up
        ORDER BY lap, turn, seq
    LOOP
        CONTINUE WHEN next.lane = ANY (stopped);
        FOR i IN 0 .. coalesce(jsonb_array_length(next.gates), 0) - 1 LOOP
            one := next.gates->i;
            size := (one->{Gate.size})::bigint;
            token_interval := (one->{Gate.interval})::bigint;
            place := array_position(known, digest(one->>{Gate.key}));
            IF place IS NULL THEN
                known := array_append(known, digest(one->>{Gate.key}));
                place := cardinality(known);
                its_limit := split_part(one->>{Gate.key}, ':', 1) || ':'
                    || split_part(one->>{Gate.key}, ':', 2);
                IF its_limit <> ALL (limits) THEN
                    limits := array_append(limits, its_limit);
                    shared := array_append(shared, shared_settings(its_limit));
                END IF;
                steered := gate_in_force(
                    one->>{Gate.key}, size, token_interval,
                    shared[array_position(limits, its_limit)], now
                );
                levels[place] := steered.level;
                sizes[place] := steered.size;
                intervals[place] := steered.token_interval;
            END IF;
            IF (sizes[place] <> size OR intervals[place] <> token_interval)
                AND (sizes[place] = 0 OR one->{Gate.ordered} IS DISTINCT FROM 'true')
            THEN
                size := sizes[place];
                token_interval := coalesce(intervals[place], 0);
                next.gates := jsonb_set(
                    next.gates, ARRAY[i::text],
                    jsonb_build_array(one->{Gate.key}, size, token_interval)
                );
            END IF;
            own[i] := place;
            IF (CASE WHEN token_interval = 0 THEN levels[place] >= size
                ELSE levels[place] - (size - 1) * token_interval > now END)
            THEN
                next.shut := one->>{Gate.key};
                stopped := array_append(stopped, next.lane);
                EXIT;
            END IF;
        END LOOP;
        -- Beyond `depth`, other lanes may have earlier jobs that were not read, so none is offered.
        CONTINUE WHEN next.edge AND next.shut IS NULL;
        next.edge := false;
        IF next.at IS NOT NULL AND next.shut IS NULL THEN
            FOR i IN 0 .. jsonb_array_length(next.gates) - 1 LOOP
                levels[own[i]] := levels[own[i]]
                    + greatest((next.gates->i->{Gate.interval})::bigint, 1);
            END LOOP;
            latest := greatest(latest, next.seq);
            free := free - 1;
        END IF;
        next.seq := latest;
        offers := array_append(offers, next);
        EXIT WHEN free = 0;
        IF cardinality(offers) % 128 = 0 THEN
            PERFORM send_keepalive();
        END IF;
    END LOOP;
    next := offers[cardinality(offers)];
    next.edge := true;
    offers[cardinality(offers)] := next;
    RETURN offers;
END $$;

-- When a bucket is full. Under a new interval, it lacks as many tokens as it did under the old one.
CREATE OR REPLACE FUNCTION full_again_at(
    bucket throttles, burst bigint, new_interval bigint, now bigint
) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN bucket.token_interval = new_interval OR bucket.full_at <= now
        THEN bucket.full_at
        ELSE now + ceil(
            least((bucket.full_at - now)::float8 / bucket.token_interval, burst) * new_interval
        )::bigint END
$$;

CREATE OR REPLACE FUNCTION gate_level(wanted bigint, burst bigint, new_interval bigint, now bigint)
RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF new_interval > 0 THEN
        RETURN greatest(now, (
            SELECT full_again_at(t, burst, new_interval, now) FROM throttles t WHERE gate = wanted
        ));
    END IF;
    RETURN (SELECT count(*) FROM taken_slots WHERE gate = wanted);
END $$;

-- Takes the slots and tokens of the jobs that pass, and sets a timer for each shut throttle.
CREATE OR REPLACE FUNCTION pass_gates(seen offer[], tell bool, now bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    firsts text[] := ARRAY(SELECT id FROM unnest(seen) WHERE shut IS NULL AND is_ordered(gates));
BEGIN
    IF firsts <> '{}' THEN
        UPDATE ordered_jobs SET due = -1 WHERE job = ANY (firsts);
    END IF;
    WITH met AS (
        SELECT o.id, o.shut, o.ordinality AS place, one->>{Gate.key} AS key,
            (one->{Gate.size})::bigint AS size, (one->{Gate.interval})::bigint AS token_interval
        FROM unnest(seen) WITH ORDINALITY o, jsonb_array_elements(o.gates) one
        WHERE o.shut IS NULL OR o.shut = one->>{Gate.key}
    ), taken AS (
        INSERT INTO taken_slots SELECT digest(key), size, key, id FROM met
        WHERE token_interval = 0 AND shut IS NULL
    )
    INSERT INTO throttles AS t
    SELECT digest(key), size, token_interval, full_at, full_at - (size - 1) * token_interval,
        awaited, key FROM (
        -- Where jobs disagree on a throttle's size or rate, the last one's are stored.
        SELECT key, (array_agg(size ORDER BY place DESC))[1] AS size,
            (array_agg(token_interval ORDER BY place DESC))[1] AS token_interval,
            count(shut) > 0 AS awaited,
            coalesce(sum(token_interval) FILTER (WHERE shut IS NULL), 0)::bigint AS spent
        FROM met WHERE token_interval > 0 GROUP BY key OFFSET 0
    ) buckets, LATERAL (
        SELECT spent + greatest(now, (
            SELECT full_again_at(stored, buckets.size, buckets.token_interval, now)
            FROM throttles stored WHERE gate = digest(buckets.key)
        )) AS full_at OFFSET 0
    ) refilled
    ON CONFLICT (gate) DO UPDATE SET
        size = excluded.size, token_interval = excluded.token_interval, full_at = excluded.full_at,
        opens_at = excluded.opens_at, awaited = t.awaited OR excluded.awaited;

    IF tell THEN
        PERFORM record(ARRAY(
            SELECT event_of('limited', j, o.shut, NULL) FROM unnest(seen) o
            JOIN jobs j ON j.ctid = o.at
            WHERE o.shut IS NOT NULL AND (SELECT gate FROM lanes WHERE ctid = o.lane) = 0
        ), now);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION free_slots(ids text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF (SELECT job FROM taken_slots ORDER BY job DESC LIMIT 1) IS NULL THEN
        RETURN;
    END IF;
    WITH freed AS (DELETE FROM taken_slots WHERE job = ANY (ids) RETURNING gate, holder)
    INSERT INTO vacancies (gate, slots)
    SELECT gate, count(*) FROM freed WHERE holder IS NULL GROUP BY gate;
    IF FOUND THEN
        PERFORM wake_workers();
    END IF;
END $$;

CREATE OR REPLACE FUNCTION acquire(job_id text, its_token bigint, wanted jsonb, taker text)
RETURNS bool LANGUAGE plpgsql AS $$
DECLARE
    taken record;
BEGIN
    -- The lock keeps the attempt from ending meanwhile, which would leave the new slot taken.
    PERFORM FROM jobs j WHERE id = job_id AND is_claimed_by(j, worker, its_token) FOR UPDATE;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    PERFORM pg_advisory_xact_lock(lock_named('gate ' || (wanted->>{Gate.key})));
    SELECT count(*) AS slots, bool_or(holder = taker) AS already INTO taken
    FROM taken_slots WHERE gate = digest(wanted->>{Gate.key});
    IF taken.already OR taken.slots >= (wanted->{Gate.size})::bigint THEN
        RETURN taken.already IS TRUE;
    END IF;
    INSERT INTO taken_slots VALUES (
        digest(wanted->>{Gate.key}), (wanted->{Gate.size})::bigint, wanted->>{Gate.key}, job_id,
        taker
    );
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION release(job_id text, its_key text, taker text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM taken_slots WHERE job = job_id AND key = its_key AND holder = taker;
END $$;
