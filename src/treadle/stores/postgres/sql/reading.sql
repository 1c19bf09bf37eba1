-- The operations that only read. A STABLE function sees one snapshot throughout.

-- Documents can be large, so a reply stops at a size. It has the records that fit, and the ids that
-- are left to ask for.
CREATE OR REPLACE FUNCTION read_records(ids text[], largest bigint) RETURNS json
LANGUAGE plpgsql STABLE AS $$
DECLARE
    j jobs;
    records json[] := '{}';
    bytes bigint := 0;
BEGIN
    FOR place IN 1 .. cardinality(ids) LOOP
        IF bytes >= {CLAIM_BYTES} THEN
            RETURN json_build_array(records, ids[place:]);
        END IF;
        SELECT * INTO j FROM jobs WHERE id = ids[place] AND keepalive(place);
        CONTINUE WHEN NOT FOUND;
        records := array_append(records, json_build_array(
            j.id, j.name, j.kind, j.queue, j.priority, j.state, j.phase, j.reason, j.attempts,
            j.crashes, j.suspicion, j.worker, j.claimed, j.enqueued_at, j.run_at, j.started_at,
            j.finished_at, j.parent, j.root, j.step, j.optional, j.ends_run, j.expansion_id, j.size,
            j.pending, j.upstreams, j.gates, j.history,
            CASE WHEN octet_length(j.payload) > largest THEN {LEFT_OUT} ELSE j.payload END,
            j.options,
            CASE WHEN octet_length(j.plan) > largest THEN {LEFT_OUT} ELSE j.plan END,
            CASE WHEN octet_length(j.result) > largest THEN {LEFT_OUT} ELSE j.result END,
            j.error, j.progress, j.logs, j.reserved_for, j.protection, j.cancelling
        ));
        bytes := bytes + octet_length(records[cardinality(records)]::text);
    END LOOP;
    RETURN json_build_array(records, NULL);
END $$;

-- Replies as `read_records` does, and then with the results, end to end. In place of its result, an
-- ending says whether that is among them.
CREATE OR REPLACE FUNCTION read_endings(ids text[], largest bigint) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    next record;
    endings json[] := '{}';
    results text[] := '{}';
    bytes bigint := 0;
    left_over text[];
BEGIN
    FOR next IN
        SELECT place::int, j.* FROM unnest(ids) WITH ORDINALITY asked (wanted, place), LATERAL (
            SELECT json_build_array(
                id, name, kind, state, reason, step, optional, ends_run, finished_at, fits, error,
                coalesce(octet_length(result), 0), queue
            ) AS ending, CASE WHEN fits THEN result ELSE '' END AS result
            FROM jobs, LATERAL (SELECT octet_length(result) <= coalesce(largest, 1 << 30)) it (fits)
            WHERE id = wanted OFFSET 0
        ) j WHERE keepalive(place)
    LOOP
        IF bytes >= {CLAIM_BYTES} THEN
            left_over := ids[next.place:];
            EXIT;
        END IF;
        endings := array_append(endings, next.ending);
        results := array_append(results, next.result);
        bytes := bytes + octet_length(next.ending::text) + octet_length(next.result);
    END LOOP;
    RETURN concat(json_build_array(endings, left_over), {SEPARATOR}, array_to_string(results, ''));
END $$;

CREATE OR REPLACE FUNCTION count_steps(expansion text) RETURNS json LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT coalesce(json_object_agg(state, jobs), '{}') FROM (
            SELECT state, count(*) AS jobs FROM jobs WHERE in_expansion(id, expansion)
            GROUP BY state
        ) counted
    );
END $$;

CREATE OR REPLACE FUNCTION find_steps(expansion text, states text[], most bigint) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        SELECT id FROM jobs WHERE in_expansion(id, expansion) AND state = ANY (states)
        ORDER BY seq LIMIT most
    );
END $$;

CREATE OR REPLACE FUNCTION ahead(job_id text) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
    job record;
BEGIN
    SELECT queue, -priority AS rank, seq INTO job FROM jobs WHERE id = job_id;
    RETURN (SELECT count(*) FROM (
        SELECT FROM jobs j
        WHERE is_ready(j) AND queue = job.queue AND (-priority, seq) < (job.rank, job.seq)
            AND reserved_for IS NULL
        ORDER BY -priority DESC, seq DESC LIMIT {MOST_AHEAD}
    ) earlier);
END $$;

CREATE OR REPLACE FUNCTION last_finished(wanted text, most bigint) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        SELECT id FROM (
            SELECT id, finished_at FROM jobs
            WHERE state = wanted AND finished_at IS NOT NULL AND parent IS NULL
            ORDER BY finished_at DESC LIMIT most
        ) latest ORDER BY finished_at DESC, id DESC
    );
END $$;

CREATE OR REPLACE FUNCTION longest_waiting(of_queue text) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    matching bigint[] := matching_groups('{"queued"}', NULL, ARRAY[of_queue], false);
BEGIN
    RETURN (
        SELECT id FROM unnest(matching) wanted, LATERAL (
            SELECT id, seq, greatest(run_at, enqueued_at) AS due FROM jobs j
            WHERE is_in_group(j, wanted) OFFSET 0
        ) queued ORDER BY due, seq LIMIT 1
    );
END $$;

CREATE OR REPLACE FUNCTION ids_starting(prefix text, most bigint) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        SELECT id FROM jobs WHERE id >= prefix AND id < prefix || '~' ORDER BY id LIMIT most
    );
END $$;

CREATE OR REPLACE FUNCTION read_gates(wanted text[], most bigint, now bigint) RETURNS json
LANGUAGE plpgsql STABLE AS $$
DECLARE
    digests bigint[] := ARRAY(SELECT digest(key) FROM unnest(wanted) key);
BEGIN
    RETURN to_json(ARRAY(
        SELECT json_build_array(key, size, holders, opens_at) FROM (
            SELECT key, max(size) AS size, array_agg(job ORDER BY job) AS holders, NULL AS opens_at
            FROM (
                SELECT * FROM taken_slots WHERE wanted IS NULL
                UNION ALL
                SELECT * FROM taken_slots WHERE gate = ANY (digests)
            ) taken GROUP BY key
            UNION ALL
            SELECT key, size, '{}', opens_at FROM (
                SELECT * FROM throttles WHERE wanted IS NULL
                UNION ALL
                SELECT * FROM throttles WHERE gate = ANY (digests)
            ) buckets WHERE opens_at > now
            ORDER BY key LIMIT most
        ) gates
    ));
END $$;

CREATE OR REPLACE FUNCTION read_workers() RETURNS json LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN to_json(ARRAY(
        SELECT json_build_array(id, info, seen_at, expires_at) FROM worker_leases ORDER BY id
    ));
END $$;
