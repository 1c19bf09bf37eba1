-- The operations of workers. One worker's exchanges and its retirement take its lock, so that a
-- retired worker gets no claim. Its heartbeat does not, and so never waits.

-- What there is for an exchange to attend to, so that it can skip the rest: whether the worker is
-- registered, when the first timer of any kind is due, and whether a lane is open or has a notice.
CREATE OR REPLACE FUNCTION glance(worker_id text)
RETURNS TABLE (worker bool, first_timer bigint, lanes bool) LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM worker_leases WHERE id = worker_id COLLATE "C"),
        least(
            (SELECT wake_at FROM jobs WHERE wake_at IS NOT NULL ORDER BY 1 LIMIT 1),
            (SELECT opens_at FROM throttles WHERE awaited ORDER BY 1 LIMIT 1),
            (SELECT wake_at FROM limit_settings WHERE wake_at IS NOT NULL ORDER BY 1 LIMIT 1)
        ),
        coalesce(
            (SELECT seq FROM vacancies ORDER BY seq DESC LIMIT 1),
            (SELECT turn FROM arrivals ORDER BY turn DESC LIMIT 1),
            (SELECT gate FROM lanes WHERE gate = 0 ORDER BY -subqueue LIMIT 1)
        ) IS NOT NULL
$$;

-- A worker numbers its tries. This one is `this_call`, and the first try of the same exchange was
-- `first_call`. The replies to earlier tries were lost, so what they claimed is released. A try
-- that arrives late, after the worker has given up on it, leaves later tries' claims alone.
--
-- `succeeded` has the outcomes for `settle_plain`, whose results are the first that are `attached`.
-- What the worker asks for is in `a` under the names of the fields of `claiming`.
CREATE OR REPLACE FUNCTION exchange(a jsonb, attached text[], clock bigint) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    succeeded text[] := string_to_array(a->>'succeeded', ' ');
    worker_id text := a->>'worker';
    outcomes jsonb := a->'outcomes';
    updates jsonb := a->'updates';
    feedback jsonb := nullif(a->'feedback', '[]');
    active jsonb := nullif(a->'active', 'null');
    first_call bigint := a->>'first_call';
    this_call bigint := a->>'this_call';
    call bigint := digest(worker_id) # first_call;
    now bigint;
    strays jsonb;
    revoked json;
    there record;
    busy bool;
    c claiming := jsonb_populate_record(NULL::claiming, a);
    ignored text;
BEGIN
    ignored := pg_advisory_xact_lock(lock_named('worker ' || worker_id))
        || set_config('treadle.call', call::text, true);
    now := time_by(clock);
    IF active IS NOT NULL OR first_call < this_call THEN
        SELECT jsonb_agg(jsonb_build_array(id, token, 'unstarted') ORDER BY seq) INTO strays
        FROM jobs
        WHERE claimed AND worker = worker_id AND exchange < this_call AND (
            exchange >= first_call OR active IS NOT NULL AND (id, token) NOT IN (
                SELECT claim->>0, (claim->1)::bigint
                FROM jsonb_array_elements(active || outcomes) claim
                UNION ALL
                SELECT unnest(succeeded), 1
            )
        );
    END IF;
    IF updates <> '[]' OR strays IS NOT NULL OR feedback IS NOT NULL THEN
        PERFORM lock_roots(ids_in(outcomes) || ids_in(updates) || ids_in(strays));
        PERFORM save_updates(worker_id, updates, now);
        feedback := CASE WHEN feedback IS NOT NULL THEN heeded(worker_id, feedback) END;
    END IF;
    IF outcomes <> '[]' THEN
        ignored := settle(worker_id, outcomes, attached, now);
    END IF;
    IF strays IS NOT NULL THEN
        PERFORM settle(worker_id, strays, NULL, now);
    END IF;
    IF succeeded <> '{}' THEN
        ignored := settle_plain(worker_id, succeeded, attached, now);
    END IF;
    IF outcomes <> '[]' OR strays IS NOT NULL OR succeeded <> '{}' THEN
        ignored := wake_for_room();
    END IF;
    SELECT * INTO there FROM glance(worker_id);
    IF there.first_timer <= now OR feedback IS NOT NULL THEN
        busy := fire_timers(now);
        IF feedback IS NOT NULL THEN  -- It takes the gate lock, so it follows every wait for a row.
            ignored := take_feedback(feedback, now);
        END IF;
        ignored := fire_limit_timers(now);
        there.lanes := true;
    END IF;
    IF active <> '[]' THEN
        SELECT json_agg(claim) INTO revoked FROM jsonb_array_elements(active) claim WHERE NOT (
            SELECT count(*) > 0 FROM jobs j
            WHERE id = claim->>0 AND state = 'running'
                AND is_claimed_by(j, worker_id, (claim->1)::bigint)
        );
    END IF;
    IF c.free > 0 AND there.worker THEN
        c.call := this_call;
        there.lanes := there.lanes OR c.root IS NOT NULL;
        c := claim(c, there.lanes, a->'last_bookmark', clock);
    END IF;
    IF there.first_timer IS NOT NULL OR there.lanes THEN  -- A claim may have set a throttle's.
        c.wake_in := CASE WHEN busy THEN 0 ELSE least(c.wake_in, time_to_next(now, clock)) END;
    END IF;
    IF current_setting('treadle.queued', true) <> '' THEN
        ignored := wake_for_unclaimed();
    END IF;
    RETURN json_build_array(
        c.claims, revoked,
        CASE WHEN first_call = this_call THEN own_events((a->'routine_events')::bool)
            ELSE events_of_call(call) END,
        c.wake_in, c.bookmark
    )::text || {SEPARATOR} || coalesce(c.payloads, '');
END $$;

CREATE OR REPLACE FUNCTION heartbeat(worker_id text, about text, lease bigint, now bigint)
RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO worker_leases VALUES (worker_id, now, now + lease, about)
    ON CONFLICT (id) DO UPDATE SET seen_at = now, expires_at = now + lease, info = about;
    RETURN now;
END $$;

CREATE OR REPLACE FUNCTION renew(worker_id text, lease bigint, now bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE worker_leases SET seen_at = least(seen_at, now), expires_at = now + lease
    WHERE id = worker_id;
END $$;

CREATE OR REPLACE FUNCTION retire(worker_ids text[], crashed bool, now bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    gone record;
BEGIN
    PERFORM pg_advisory_xact_lock(lock_named('worker ' || id)) FROM unnest(worker_ids) id;
    PERFORM lock_roots(ARRAY(SELECT id FROM jobs WHERE claimed AND worker = ANY (worker_ids)));
    FOR gone IN
        SELECT worker, jsonb_agg(jsonb_build_array(id, token, verdict) ORDER BY seq) AS outcomes
        FROM jobs, LATERAL (
            SELECT CASE WHEN crashed AND count(*) = 0 THEN 'suspected' ELSE 'released' END
            FROM worker_leases lease WHERE lease.id = jobs.worker AND stopping
        ) judged (verdict)
        WHERE claimed AND worker = ANY (worker_ids) GROUP BY worker
    LOOP
        PERFORM settle(gone.worker, gone.outcomes, NULL, now), wake_for_room();
    END LOOP;
    DELETE FROM worker_leases WHERE id = ANY (worker_ids);
END $$;

-- Retires workers whose leases have run out, except any whose exchange or heartbeat is under way.
CREATE OR REPLACE FUNCTION rescue(as_of bigint, now bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    -- The clock may have stepped back since `as_of`.
    lost text[] := ARRAY(SELECT id FROM worker_leases WHERE expires_at <= least(as_of, now)
        FOR UPDATE SKIP LOCKED);
BEGIN
    IF lost <> '{}' THEN
        PERFORM retire(ARRAY(
            SELECT id FROM unnest(lost) id
            WHERE pg_try_advisory_xact_lock(lock_named('worker ' || id))
        ), true, now);
    END IF;
END $$;
