-- Enqueueing. It may run inside a caller's transaction, of any length and isolation level, so it
-- only appends, and locks nothing but its own unique keys and the unstarted job that it debounces.

-- Inserts jobs of `Kind.JOB` that are due now, and have no key, gate, expiry or reservation.
-- `packed` has all their ids, then their names, queues, priorities and options.
--
-- It is called by itself, since `operate` would take as long again over a single job, and nothing
-- here reads jobs or waits for a lock. A repeat raises `unique_violation`, and is for `enqueue`.
CREATE OR REPLACE FUNCTION enqueue_plain(
    known_format int, packed bytea, payloads bytea, clock bigint
) RETURNS void LANGUAGE plpgsql
SET search_path FROM CURRENT
SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    now bigint := time_by(clock);
    fields text[] := unpacked(packed);
    n int := cardinality(fields) / 5;
    ignored text;
BEGIN
    ignored := check_format(known_format);
    ignored := own_transaction();
    IF n = 1 THEN  -- Merely setting up the statements for many would add a third to its time.
        INSERT INTO jobs (id, name, queue, priority, options, payload, lane, enqueued_at, run_at)
        VALUES (
            fields[1], fields[2], fields[3], fields[4]::bigint, nullif(fields[5], ''),
            convert_from(payloads, 'UTF8'), subqueue_of(fields[3], fields[2], NULL), now, now
        );
        INSERT INTO count_changes VALUES ('queued', fields[3], fields[2], 1);
        ignored := record_plain('enqueued', ARRAY[fields[1]], ARRAY[fields[2]], now);
    ELSE
        INSERT INTO jobs (id, name, queue, priority, options, payload, lane, enqueued_at, run_at)
        SELECT fields[i], fields[n + i], fields[2 * n + i], fields[3 * n + i]::bigint,
            nullif(fields[4 * n + i], ''), payload,
            subqueue_of(fields[2 * n + i], fields[n + i], NULL), now, now
        FROM (SELECT generate_series(1, n), unnest(unpacked(payloads))) given (i, payload)
        WHERE keepalive(i);
        INSERT INTO count_changes SELECT 'queued', fields[2 * n + i], fields[n + i], count(*)
        FROM generate_series(1, n) i GROUP BY 2, 3;
        ignored := record_plain('enqueued', fields[:n], fields[n + 1 : 2 * n], now);
    END IF;
    ignored := wake_workers();
    ignored := fold_now_and_then(known_format, packed);
END $$;

-- Inserts the jobs of each batch. Each is a `NewJob`, or a `FlatStep`, which begins with the same
-- fields; the other arrays then tell of the batch's run. A job whose id is already stored is a
-- repeat, and is left out.
CREATE OR REPLACE FUNCTION insert_jobs(
    batches jsonb[], run_ids text[], root_ids text[], reservers text[], attached text[], now bigint
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    recorded text[][];
    gated tid[];
    steps text[];
    only_untimed_steps bool;
BEGIN
    WITH given AS (
        SELECT job, run_id, root_id, job->>{NewJob.name} AS name, job->>{NewJob.queue} AS queue,
            coalesce(job->>{FlatStep.phase}, 'run') AS phase,
            coalesce((job->>{NewJob.at})::bigint, now + (job->{NewJob.delay})::bigint) AS run_at,
            (job->>{NewJob.expires_in})::bigint AS expires_in,
            nullif(job->{NewJob.gates}, '[]') AS gates,
            coalesce(run_reserved_for, job->>{NewJob.reserved_for}) AS reserved_for,
            coalesce(jsonb_array_length(job->{FlatStep.upstreams}), 0) AS blockers
        FROM unnest(batches, run_ids, root_ids, reservers)
                one (batch, run_id, root_id, run_reserved_for),
            jsonb_array_elements(batch) WITH ORDINALITY list (job, place)
        WHERE keepalive(place) OFFSET 0
    ), placed AS (
        SELECT *, state_for(blockers > 0, phase, false, run_at, now) AS state,
            CASE WHEN blockers = 0 THEN expiry(phase, run_at, expires_in) END AS deadline
        FROM given OFFSET 0
    ), inserted AS (
        INSERT INTO jobs AS j (
            id, name, queue, priority, payload, options, kind, unique_key, step, upstreams,
            optional, ends_run, dependents, protection, parent, root, enqueued_at, run_at,
            expires_in, gates, phase, blockers, state, deadline, reserved_for, lane, wake_at
        )
        SELECT job->>{NewJob.id}, name, queue, (job->{NewJob.priority})::bigint,
            document_in(job, {NewJob.payload}, attached), job->>{NewJob.options},
            job->>{NewJob.kind},
            nullif(job->{NewJob.unique}, 'null'), job->>{FlatStep.step},
            nullif(job->{FlatStep.upstreams}, '[]'), (job->{FlatStep.optional})::bool IS TRUE,
            (job->{FlatStep.ends_run})::bool IS TRUE, nullif(job->{FlatStep.dependents}, '[]'),
            job->>{FlatStep.protection}, run_id, root_id, now, run_at,
            expires_in, gates, phase, blockers, state, deadline, reserved_for,
            lane_of(state, queue, name, reserved_for, phase, gates, job->>{NewJob.id}),
            wake_time(state, run_at, deadline)
        FROM placed ON CONFLICT (id) DO NOTHING
        RETURNING j.ctid, j.id, j.lane, j.parent, j.wake_at, j.state, j.queue, j.name,
            event_of('enqueued', j, NULL, NULL)
    ), counted AS (
        INSERT INTO count_changes SELECT state, queue, name, count(*) FROM inserted GROUP BY 1, 2, 3
    )
    SELECT array_agg(event_of), array_agg(ctid) FILTER (WHERE lane < 0),
        array_agg(id) FILTER (WHERE parent IS NOT NULL AND lane > 0),
        bool_and(parent IS NOT NULL AND wake_at IS NULL)
    INTO recorded, gated, steps, only_untimed_steps FROM inserted;
    IF only_untimed_steps AND gated IS NULL THEN
        PERFORM record(recorded, now), wake_for(coalesce(steps, '{}'));
    ELSIF recorded IS NOT NULL THEN
        PERFORM record(recorded, now), announce(gated, now);
    END IF;
END $$;

-- Inserts the jobs whose unique keys are free. For each of the others, the reply maps its position
-- in `batch` to the id of the job that holds its key.
CREATE OR REPLACE FUNCTION enqueue(batch jsonb, attached text[], now bigint) RETURNS json
LANGUAGE plpgsql AS $$
DECLARE
    holders jsonb;
    repeated record;
BEGIN
    IF NOT batch @? 'strict $[*][{NewJob.unique}] ? (@.type() == "array")' THEN
        PERFORM insert_jobs(ARRAY[batch], NULL, NULL, NULL, attached, now);
        RETURN '{}';
    END IF;

    holders := take_keys(batch, now);
    PERFORM insert_jobs(ARRAY[jsonb_agg(job)], NULL, NULL, NULL, attached, now)
    FROM jsonb_array_elements(batch) WITH ORDINALITY list (job, place)
    WHERE NOT holders ? (place - 1)::text;
    FOR repeated IN
        SELECT DISTINCT ON (holder) holder, batch->place::int AS job
        FROM jsonb_each_text(holders) held (place, holder)
        WHERE batch->place::int->{NewJob.unique}->>{Unique.mode} = 'trailing'
        ORDER BY holder, place::int DESC
    LOOP
        PERFORM debounce(repeated.holder, repeated.job, attached, now);
    END LOOP;
    RETURN holders::json;
END $$;

CREATE OR REPLACE FUNCTION key_hash(key text) RETURNS bytea LANGUAGE sql STABLE AS $$
    SELECT sha256(convert_to(key, 'UTF8'))
$$;

CREATE OR REPLACE FUNCTION holds_key(job jobs, now bigint) RETURNS bool
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE job.unique_key->>{Unique.mode}
        WHEN 'idempotent' THEN job.finished_at IS NULL OR job.state IN ('succeeded', 'failed')
            AND job.finished_at + (job.unique_key->{Unique.window})::bigint > now
        WHEN 'leading' THEN job.enqueued_at + (job.unique_key->{Unique.window})::bigint > now
        WHEN 'trailing' THEN job.finished_at IS NULL AND job.token = 0 AND job.request IS NULL
        ELSE false
    END
$$;

-- Gives each free key to the first job that wants it. For each of the other jobs, the result maps
-- its position in `batch` to the id of the key's holder.
CREATE OR REPLACE FUNCTION take_keys(batch jsonb, now bigint) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    wanted record;
    holder text;
    places text[];
    holders text[];
BEGIN
    FOR wanted IN
        SELECT key_hash(job->{NewJob.unique}->>{Unique.key}) AS hash,
            array_agg(job->>{NewJob.id} ORDER BY place) AS ids,
            array_agg(place - 1 ORDER BY place) AS places
        FROM jsonb_array_elements(batch) WITH ORDINALITY list (job, place)
        -- Only Treadle's own calls are repeated. Looking for a repeat in a caller's SERIALIZABLE
        -- transaction would read the page of the index to which all other callers add their jobs.
        WHERE job->{NewJob.unique} <> 'null' AND CASE WHEN in_own_transaction()
            THEN (SELECT id FROM jobs WHERE id = job->>{NewJob.id}) IS NULL ELSE true END
        GROUP BY 1 ORDER BY 1
    LOOP
        holder := take_key(wanted.hash, wanted.ids[1], now);
        FOR i IN 1 .. cardinality(wanted.ids) LOOP
            IF wanted.ids[i] <> holder THEN
                places := array_append(places, wanted.places[i]::text);
                holders := array_append(holders, holder);
            END IF;
            PERFORM send_keepalive() WHERE wanted.places[i] % 1024 = 1023;
        END LOOP;
    END LOOP;
    RETURN coalesce(jsonb_object(places, holders), '{}');
END $$;

-- Locks a key and returns its holder, which is `taker` if it was free. Under REPEATABLE READ, a key
-- that has changed hands since the snapshot raises a serialization failure, as any such row does.
CREATE OR REPLACE FUNCTION take_key(wanted bytea, taker text, now bigint) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    holder record;
BEGIN
    INSERT INTO unique_keys VALUES (wanted, taker)
    ON CONFLICT (hash) DO UPDATE SET job = taker WHERE false;
    IF FOUND THEN
        RETURN taker;
    END IF;
    SELECT id, unique_key->>{Unique.mode} AS mode INTO holder FROM jobs j
    WHERE id = (SELECT job FROM unique_keys WHERE hash = wanted) AND holds_key(j, now);
    IF FOUND AND (holder.mode <> 'trailing' OR lock_if_unstarted(holder.id, now)) THEN
        RETURN holder.id;
    END IF;
    UPDATE unique_keys SET job = taker WHERE hash = wanted;
    RETURN taker;
END $$;

-- Locks a debounced job, if it has not started. Should a worker claim the job during the wait, the
-- row would stay locked although it no longer matches, and the worker could not settle it until the
-- caller commits. Catching the exception undoes that lock.
CREATE OR REPLACE FUNCTION lock_if_unstarted(job_id text, now bigint) RETURNS bool
LANGUAGE plpgsql AS $$
BEGIN
    SELECT id INTO STRICT job_id FROM jobs j WHERE id = job_id AND holds_key(j, now) FOR UPDATE;
    RETURN true;
EXCEPTION WHEN no_data_found THEN
    RETURN false;
END $$;

CREATE OR REPLACE FUNCTION debounce(holder text, job jsonb, attached text[], now bigint)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM withdraw(ARRAY(SELECT ctid FROM jobs WHERE id = holder));
    UPDATE jobs SET
        payload = document_in(job, {NewJob.payload}, attached), options = job->>{NewJob.options},
        gates = nullif(job->{NewJob.gates}, '[]'),
        run_at = least(
            coalesce((job->>{NewJob.at})::bigint, now + (job->{NewJob.delay})::bigint),
            enqueued_at + nullif((job->{NewJob.unique}->{Unique.window})::bigint, 0)
        )
    WHERE id = holder;
    PERFORM proceed(ARRAY[holder], true, now);
END $$;
