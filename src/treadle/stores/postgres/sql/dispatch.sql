-- The entry point. Every operation is one call, with its arguments as a JSON object, `a`, and a
-- JSON reply. Documents may come beside the arguments, in `packed`, and may follow the reply. Later
-- formats must keep the signatures of `dispatch` and `operate`, so that an older process is told
-- why it is refused.
--
-- Locks are taken in this order, and held until the commit:
--
--   1. the worker's lock, or those of documents' names, sorted
--   2. unique keys, sorted
--   3. the rows of top-level runs, sorted: for any change to a step but queueing or starting
--   4. other jobs' rows
--   5. the lock on the queues' settings, and then the gate lock
--
-- A claim comes last and skips locked rows, so nobody waits for a row while holding the gate lock.
--
-- The tables swing between empty and huge faster than statistics follow, so no plan may depend on
-- them. The settings below leave only index scans and nested loops. Beyond that, a batch is never
-- joined to a table by key: it looks its rows up with `= ANY` or in a LATERAL subquery, and updates
-- them by `ctid`. `OFFSET 0` keeps a subquery as it is written, and `(...) IS TRUE` hides a
-- condition from a partial index that would seem empty.
--
-- Setting up a statement costs more than a row does. So where every job passes, a function that
-- returns nothing is assigned to `ignored`: unlike PERFORM, an assignment sets up no query.

CREATE OR REPLACE FUNCTION dispatch(
    known_format int, operation text, a jsonb, clock bigint, packed bytea = NULL
) RETURNS text LANGUAGE plpgsql
SET search_path FROM CURRENT
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET enable_hashjoin = off
SET enable_mergejoin = off
SET jit = off
AS $$
DECLARE
    now bigint := time_by(clock);
    ignored text := check_format(known_format);
BEGIN
    CASE operation
    WHEN 'enqueue' THEN RETURN enqueue(a->'jobs', unpacked(packed), now);
    WHEN 'exchange' THEN RETURN exchange(a, unpacked(packed), clock);
    WHEN 'endings' THEN RETURN read_endings(texts(a->'ids'), (a->>'largest')::bigint);
    WHEN 'events' THEN RETURN read_events(
        (a->>'had')::pg_snapshot, (a->>'upto')::pg_snapshot, (a->>'first')::bigint,
        (a->>'limit')::bigint, (a->>'until')::pg_snapshot, nullif(a->'clues', 'null')
    );
    WHEN 'output' THEN RETURN read_output(
        a->>'root', a->>'step_id', (a->>'after')::bigint, (a->>'limit')::bigint, (a->'last')::bool
    );
    WHEN 'get' THEN RETURN read_records(texts(a->'ids'), (a->>'largest')::bigint);
    WHEN 'now' THEN RETURN to_json(now);
    WHEN 'heartbeat' THEN
        RETURN to_json(heartbeat(a->>'worker', a->>'info', (a->>'lease')::bigint, now));
    WHEN 'renew' THEN PERFORM renew(a->>'worker', (a->>'lease')::bigint, now);
    WHEN 'acquire' THEN
        RETURN to_json(acquire(a->>'id', (a->>'token')::bigint, a->'gate', a->>'holder'));
    WHEN 'release' THEN PERFORM release(a->>'id', a->>'key', a->>'holder');
    WHEN 'fire_timers' THEN
        PERFORM fire_timers(now), fire_limit_timers(now) WHERE may_write();
        RETURN own_events();
    WHEN 'mark_stopping' THEN UPDATE worker_leases SET stopping = true WHERE id = a->>'worker';
    WHEN 'retire' THEN
        PERFORM retire(ARRAY[a->>'worker'], (a->'crashed')::bool, now);
        RETURN own_events();
    WHEN 'rescue' THEN
        PERFORM rescue(coalesce((a->>'as_of')::bigint, now), now);
        RETURN own_events();
    WHEN 'cancel' THEN RETURN json_build_array(
        cancel(texts(a->'ids'), a->>'request', a->>'reason', now), own_events()
    );
    WHEN 'wake' THEN PERFORM lock_roots(texts(a->'ids')); PERFORM wake(texts(a->'ids'), now);
    WHEN 'redrive' THEN RETURN json_build_array(
        redrive(texts(a->'ids'), a->>'request', (a->'restart')::bool, now), own_events()
    );
    WHEN 'reschedule' THEN RETURN to_json(reschedule(a->>'id', (a->>'at')::bigint, now));
    WHEN 'drain' THEN RETURN to_json(drain(a->>'name', a->>'queue', (a->>'limit')::bigint, now));
    WHEN 'find' THEN RETURN find(a->'query', (a->>'largest')::bigint);
    WHEN 'scan' THEN RETURN scan_page(a->'query', a);
    WHEN 'count_steps' THEN RETURN count_steps(a->>'expansion_id');
    WHEN 'find_steps' THEN
        RETURN to_json(find_steps(a->>'expansion_id', texts(a->'states'), (a->>'limit')::bigint));
    WHEN 'ahead' THEN RETURN to_json(ahead(a->>'id'));
    WHEN 'counts' THEN RETURN read_counts();
    WHEN 'activity' THEN RETURN read_activity((a->>'since')::bigint);
    WHEN 'activity_by_name' THEN RETURN read_activity_by_name((a->>'since')::bigint);
    WHEN 'last_finished' THEN RETURN to_json(last_finished(a->>'state', (a->>'limit')::bigint));
    WHEN 'longest_waiting' THEN RETURN to_json(longest_waiting(a->>'queue'));
    WHEN 'ids_starting' THEN RETURN to_json(ids_starting(a->>'prefix', (a->>'limit')::bigint));
    WHEN 'gates' THEN RETURN read_gates(texts(a->'keys'), (a->>'limit')::bigint, now);
    WHEN 'limit_settings' THEN RETURN read_limit_settings(texts(a->'targets'));
    WHEN 'backlogs' THEN RETURN read_backlogs();
    WHEN 'first_in_line' THEN RETURN json_build_array(first_in_line(digest(a->>'key')));
    WHEN 'set_limits' THEN PERFORM set_limits(a->'changes', now); RETURN own_events();
    WHEN 'workers' THEN RETURN read_workers();
    WHEN 'queues' THEN RETURN read_queues();
    WHEN 'pause_queue' THEN PERFORM pause_queue(a->>'name', (a->'paused')::bool);
    WHEN 'limit_queue' THEN PERFORM limit_queue(a->>'name', (a->>'concurrency')::bigint);
    WHEN 'documents' THEN RETURN read_documents(a->>'kind', texts(a->'names'));
    WHEN 'due_documents' THEN RETURN due_documents(
        texts(a->'kinds'), now + (a->>'within')::bigint, (a->>'limit')::bigint
    );
    WHEN 'listed_documents' THEN
        RETURN listed_documents(a->>'kind', texts(a->'lists'), (a->>'limit')::bigint);
    WHEN 'change_documents' THEN
        RETURN to_json(change_documents(a->'changes', (a->'together')::bool, now));
    WHEN 'create_documents' THEN RETURN to_json(create_documents(a->'changes'));
    WHEN 'delete' THEN RETURN to_json(delete_by_id(texts(a->'ids'), now));
    WHEN 'prune' THEN
        RETURN to_json(prune((a->>'age')::bigint, texts(a->'states'), (a->>'limit')::bigint, now));
    WHEN 'trim' THEN RETURN to_json(trim_old(a->'places', now));
    WHEN 'transfer' THEN RETURN transfer(a, now);
    WHEN 'fold' THEN PERFORM fold();
    END CASE;
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION check_format(known_format int) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    stored_format int;
BEGIN
    -- The lock that this read takes also keeps a migration out until the commit. A caller's
    -- snapshot may be older than the migration that installed this function.
    SELECT version INTO stored_format FROM treadle;
    stored_format := greatest(stored_format, {FORMAT});
    -- A copy gives its ticket as the format, and may go on only while the store holds that.
    IF stored_format > known_format OR known_format >= {TICKETS} AND stored_format <> known_format
    THEN
        RAISE USING MESSAGE = CASE WHEN stored_format / {TICKETS} = {FORMAT}
            THEN 'the store is only half copied; let `treadle copy` finish, or run the copy again'
            ELSE format(
                'the store has format version %s, newer than this Treadle knows; upgrade Treadle',
                stored_format
            ) END, ERRCODE = '{TOO_NEW}', DETAIL = stored_format;
    END IF;
END $$;

-- Marks the transaction as Treadle's own. Its reply acknowledges the work, so it must wait for the
-- disk whatever the role's default is.
CREATE OR REPLACE FUNCTION own_transaction() RETURNS text LANGUAGE sql AS $$
    SELECT set_config('treadle.own_transaction', 'on', true)
        || CASE current_setting('synchronous_commit')
            WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END
$$;

-- A larger batch tends to leave more changes to the counts, so it is likelier to fold them.
CREATE OR REPLACE FUNCTION fold_now_and_then(known_format int, packed bytea) RETURNS text
LANGUAGE sql AS $$
    SELECT CASE WHEN random() * 256 < least(1 + coalesce(length(packed), 0) / 4096, 16)
        AND pg_current_xact_id_if_assigned() IS NOT NULL
    THEN {schema}.dispatch(known_format, 'fold', NULL, NULL) END
$$;

-- Runs an operation in a transaction of its own. It commits before it replies, so a client that is
-- frozen, and does not read, holds no lock. Bytes go in and out whatever the client's encoding.
CREATE OR REPLACE PROCEDURE operate(
    known_format int, operation text, arguments bytea, clock bigint, lock_timeout text,
    packed bytea, INOUT reply bytea
) LANGUAGE plpgsql AS $$
DECLARE
    ignored text;
    hints text;
BEGIN
    -- What is read after taking a lock must include what its last holder wrote.
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    END IF;
    ignored := set_config('lock_timeout', lock_timeout, true) || {schema}.own_transaction();
    reply := convert_to({schema}.dispatch(
        known_format, operation, convert_from(arguments, 'UTF8')::jsonb, clock, packed
    ), 'UTF8');
    IF operation <> 'transfer' THEN  -- That may have changed the format.
        ignored := {schema}.fold_now_and_then(known_format, packed);
    END IF;
    ignored := {schema}.send_keepalive();  -- A large commit takes a while too.
    hints := current_setting('treadle.hints', true);
    IF current_setting('treadle.client_commits', true) IS DISTINCT FROM 'on' THEN
        COMMIT;
    END IF;
    IF hints <> '' THEN
        PERFORM {schema}.send_hints(hints);
    END IF;
END $$;
