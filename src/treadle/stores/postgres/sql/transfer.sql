-- Whole records, for a copy. They cross as JSON objects, whose fields are named as the columns are.

CREATE OR REPLACE FUNCTION transfer(a jsonb, now bigint) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    CASE a->>'action'
    WHEN 'identity' THEN RETURN json_build_array(
        extract(epoch FROM pg_postmaster_start_time()), current_database(), event_origin()
    );
    WHEN 'export' THEN RETURN export_page(a->>'part', a->'after'->>0, a->'after'->>1);
    WHEN 'activity_in' THEN RETURN to_json(ARRAY(
        SELECT json_build_array(name, state, sum(jobs)) FROM present_activity
        WHERE minute = (a->'minute')::bigint AND name <> '' GROUP BY name, state
    ));
    WHEN 'stopping_workers' THEN RETURN to_json(ARRAY(SELECT id FROM worker_leases WHERE stopping));
    WHEN 'begin' THEN RETURN to_json(begin_copy((a->'ticket')::int));
    WHEN 'import' THEN
        UPDATE treadle SET imported = (a->'page')::bigint WHERE imported < (a->'page')::bigint;
        IF FOUND THEN  -- Otherwise it is a repeat.
            PERFORM import_page(a->>'part', a->'records', now);
        END IF;
    WHEN 'finish' THEN PERFORM finish_copy(a->'counters');
    END CASE;
    RETURN NULL;
END $$;

-- The records whose keys follow the one given, and the key of the last of them.
CREATE OR REPLACE FUNCTION export_page(part text, after text, after_name text) RETURNS json
LANGUAGE plpgsql STABLE AS $$
DECLARE
    records refcursor;
    next record;
    last text[];
    page json[] := '{}';
    bytes bigint := 0;
BEGIN
    after := coalesce(after, '');
    CASE part
    WHEN 'jobs' THEN OPEN records FOR
        SELECT ARRAY[id] AS key, to_json(whole) AS fields FROM (
            SELECT j.*, line.*, last_taker(unique_key) = id AS took_key,
                (SELECT json_agg(json_build_array(key, coalesce(holder, ''), size))
                    FROM taken_slots WHERE job = id) AS slots,
                (SELECT true FROM output WHERE root = id LIMIT 1) AS has_output
            FROM jobs j LEFT JOIN LATERAL (
                SELECT place, due AS joined_at FROM ordered_jobs WHERE job = id OFFSET 0
            ) line ON true
            WHERE id > after ORDER BY id
        ) whole;
    WHEN 'documents' THEN OPEN records FOR
        SELECT ARRAY[kind, name] AS key, to_json(whole) AS fields FROM (
            SELECT kind, name, revision, body, due_at, owner, list_name,
                CASE WHEN list_name IS NOT NULL THEN position END AS position
            FROM documents WHERE (kind, name) > (after, coalesce(after_name, ''))
            ORDER BY kind, name
        ) whole;
    WHEN 'limits' THEN OPEN records FOR
        SELECT ARRAY[target] AS key, to_json(whole) AS fields FROM limit_settings whole
        WHERE target > after ORDER BY target;
    WHEN 'buckets' THEN OPEN records FOR
        SELECT ARRAY[gate::text] AS key, to_json(whole) AS fields FROM (
            SELECT *, token_interval AS "interval" FROM throttles
            WHERE gate > coalesce(nullif(after, '')::bigint, -1::bigint << 63) ORDER BY gate
        ) whole;
    END CASE;
    WHILE cardinality(page) < {PAGE_ROWS} AND bytes < {PAGE_SIZE} LOOP
        FETCH records INTO next;
        EXIT WHEN NOT FOUND;
        page := array_append(page, json_strip_nulls(next.fields));
        bytes := bytes + octet_length(next.fields::text);
        last := next.key;
    END LOOP;
    CLOSE records;
    RETURN json_build_array(page, last);
END $$;

CREATE OR REPLACE FUNCTION begin_copy(ticket int) RETURNS bool LANGUAGE plpgsql AS $$
BEGIN
    IF NOT has_table_privilege('jobs', 'TRUNCATE') THEN
        RAISE 'only the role that owns a store can copy into it';
    END IF;
    -- Every operation reads this table first, so this waits for those that are under way.
    LOCK TABLE treadle;
    IF (SELECT version FROM treadle) = {FORMAT} AND EXISTS (
        SELECT FROM jobs UNION ALL SELECT FROM documents UNION ALL SELECT FROM worker_leases
        UNION ALL SELECT FROM queue_settings UNION ALL SELECT FROM limit_settings
    ) THEN
        RETURN false;
    END IF;
    EXECUTE (
        SELECT 'TRUNCATE ' || string_agg(oid::regclass::text, ', ') FROM pg_class
        WHERE relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = 'jobs'::regclass)
            AND relkind = 'r' AND relname <> 'treadle'
    );
    UPDATE treadle SET version = ticket, imported = 0;
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION import_page(part text, records jsonb, now bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    CASE part
    WHEN 'jobs' THEN PERFORM import_jobs(records, now);
    WHEN 'limits' THEN
        INSERT INTO limit_settings
        SELECT * FROM jsonb_populate_recordset(NULL::limit_settings, records)
        ON CONFLICT DO NOTHING;
    WHEN 'buckets' THEN
        INSERT INTO throttles SELECT digest(key), size, "interval", full_at, opens_at, false, key
        FROM jsonb_to_recordset(records)
            given (key text, size bigint, "interval" bigint, full_at bigint, opens_at bigint);
    WHEN 'output' THEN
        INSERT INTO output SELECT * FROM jsonb_populate_recordset(NULL::output, records);
    WHEN 'activity' THEN
        INSERT INTO activity SELECT * FROM jsonb_populate_recordset(NULL::activity, records);
    WHEN 'events' THEN
        PERFORM record(
            ARRAY(SELECT texts(event) FROM jsonb_array_elements(moment->'events') event),
            (moment->'time')::bigint
        ) FROM jsonb_array_elements(records) moment;
    END CASE;
END $$;

CREATE OR REPLACE FUNCTION import_jobs(records jsonb, now bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    gated tid[];
BEGIN
    WITH given AS (
        SELECT * FROM jsonb_to_recordset(records) given (
            id text, unique_key jsonb, took_key bool, gates jsonb, slots jsonb, joined_at bigint,
            place bigint
        )
    ), keyed AS (
        INSERT INTO unique_keys
        SELECT key_hash(unique_key->>{Unique.key}), id FROM given WHERE took_key
    ), lined_up AS (
        INSERT INTO ordered_jobs (job, gate, due, place)
        SELECT id, line_of(gates), joined_at, place FROM given WHERE place IS NOT NULL
    )
    INSERT INTO taken_slots
    SELECT digest(slot->>{Slot.key}), (slot->{Slot.size})::bigint, slot->>{Slot.key}, id,
        nullif(slot->>{Slot.holder}, '')
    FROM given, jsonb_array_elements(slots) slot;

    WITH inserted AS (
        INSERT INTO jobs SELECT whole.* FROM jsonb_populate_recordset(NULL::jobs, records) j,
            jsonb_populate_record(j, jsonb_build_object(
                'lane', lane_of(j.state, j.queue, j.name, j.reserved_for, j.phase, j.gates, j.id),
                'wake_at', wake_time(j.state, j.run_at, j.deadline), 'exchange', 0
            )) whole
        RETURNING ctid, lane, state, queue, name
    ), counted AS (
        INSERT INTO count_changes SELECT state, queue, name, count(*) FROM inserted GROUP BY 1, 2, 3
    )
    SELECT array_agg(ctid) INTO gated FROM inserted WHERE lane < 0;
    PERFORM announce(gated, now), fold();
END $$;

CREATE OR REPLACE FUNCTION finish_copy(counters jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM setval(sequence, greatest(nextval(sequence), (counters->counter)::bigint))
    FROM (VALUES ('jobs', 'seq'), ('ordered_jobs', 'place'), ('documents', 'position'))
            numbered (its_table, counter),
        pg_get_serial_sequence(its_table, counter) sequence;
    UPDATE treadle SET version = {FORMAT};
END $$;
