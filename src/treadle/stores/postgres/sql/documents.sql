-- Documents that are stored by themselves, under a kind and a name. Each `change` has the fields of
-- `DocumentChange`.

CREATE OR REPLACE FUNCTION document_record(d documents) RETURNS json LANGUAGE sql STABLE AS $$
    SELECT json_build_array(
        d.kind, d.name, d.revision, d.body, d.due_at, d.owner, d.list_name,
        CASE WHEN d.list_name IS NOT NULL THEN d.position END
    )
$$;

CREATE OR REPLACE FUNCTION read_documents(of_kind text, names text[]) RETURNS json
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF names IS NULL THEN
        RETURN to_json(ARRAY(
            SELECT document_record(d) FROM documents d WHERE kind = of_kind ORDER BY name
        ));
    END IF;
    RETURN to_json(ARRAY(
        SELECT found.record FROM (SELECT DISTINCT unnest(names) COLLATE "C") wanted (name),
        LATERAL (
            SELECT document_record(d) FROM documents d
            WHERE kind = of_kind AND name = wanted.name OFFSET 0
        ) found (record) ORDER BY wanted.name
    ));
END $$;

CREATE OR REPLACE FUNCTION due_documents(kinds text[], latest bigint, most bigint) RETURNS json
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN to_json(ARRAY(
        SELECT due.record FROM unnest(kinds) wanted, LATERAL (
            SELECT document_record(d) FROM documents d WHERE kind = wanted AND due_at <= latest
            ORDER BY due_at, name LIMIT most
        ) due (record)
    ));
END $$;

CREATE OR REPLACE FUNCTION listed_documents(of_kind text, lists text[], most bigint) RETURNS json
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN to_json(ARRAY(
        SELECT listed.record FROM unnest(lists) wanted, LATERAL (
            SELECT document_record(d) FROM documents d
            WHERE list_name = wanted AND (kind = of_kind) IS TRUE ORDER BY position LIMIT most
        ) listed (record)
    ));
END $$;

CREATE OR REPLACE FUNCTION change_documents(changes jsonb, together bool, now bigint)
RETURNS bool[] LANGUAGE plpgsql AS $$
DECLARE
    batch jsonb[] := ARRAY(SELECT jsonb_array_elements(changes));
    change jsonb;
    made bool[] := '{}';
    stored text;
    allowed bool := true;
BEGIN
    PERFORM lock_for_changes(batch);
    IF together THEN
        FOREACH change IN ARRAY batch LOOP
            stored := stored_revision(change);
            IF stored = change->>{DocumentChange.revision} THEN
                RETURN array_fill(true, ARRAY[cardinality(batch)]);
            END IF;
            allowed := allowed AND may_change(change, stored);
        END LOOP;
        IF NOT allowed THEN
            RETURN array_fill(false, ARRAY[cardinality(batch)]);
        END IF;
    END IF;
    FOREACH change IN ARRAY batch LOOP
        stored := stored_revision(change);
        IF stored = change->>{DocumentChange.revision} THEN
            made := made || true;
        ELSIF together OR may_change(change, stored) THEN
            PERFORM change_document(change, change->{DocumentChange.expected} = 'null', now);
            made := made || true;
        ELSE
            made := made || false;
        END IF;
    END LOOP;
    RETURN made;
END $$;

-- Locks the names, which may have no rows yet, and then the jobs that the changes depend on.
CREATE OR REPLACE FUNCTION lock_for_changes(batch jsonb[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    owners text[];
    moving text[];
BEGIN
    PERFORM pg_advisory_xact_lock(number) FROM (
        SELECT lock_named(
            concat_ws(' ', 'document', change->{DocumentChange.kind}, change->{DocumentChange.name})
        ) FROM unnest(batch) change ORDER BY 1
    ) locks (number);
    SELECT array_agg(owner),
        array_agg(owner) FILTER (WHERE change->{DocumentChange.result} <> 'null')
    INTO owners, moving
    FROM unnest(batch) change, LATERAL (SELECT change->>{DocumentChange.owner}) its (owner)
    WHERE owner IS NOT NULL;
    IF cardinality(owners) > 1 THEN  -- Only their roots' locks put several steps in a safe order.
        moving := owners;
    END IF;
    IF moving <> '{}' THEN
        PERFORM lock_roots(moving);
    END IF;
    IF owners IS NOT NULL THEN
        PERFORM FROM jobs WHERE id = ANY (owners) ORDER BY id FOR UPDATE;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION stored_revision(change jsonb) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT revision FROM documents
        WHERE kind = change->>{DocumentChange.kind} AND name = change->>{DocumentChange.name}
    );
END $$;

CREATE OR REPLACE FUNCTION may_change(change jsonb, stored text) RETURNS bool
LANGUAGE plpgsql STABLE AS $$
DECLARE
    expected text := change->>{DocumentChange.expected};
    wanted_token bigint := change->>{DocumentChange.token};
BEGIN
    IF expected IS DISTINCT FROM {ANY_REVISION} AND expected IS DISTINCT FROM stored THEN
        RETURN false;
    END IF;
    RETURN change->{DocumentChange.owner} = 'null' OR (
        SELECT (wanted_token IS NULL OR state = 'running' AND token = wanted_token) AND (
            change->{DocumentChange.result} = 'null'
            OR finished_at IS NULL AND phase = 'prepare' AND blockers = 0
        ) FROM jobs WHERE id = change->>{DocumentChange.owner}
    ) IS TRUE;
END $$;

CREATE OR REPLACE FUNCTION change_document(change jsonb, is_new bool, now bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF change->{DocumentChange.body} = 'null' THEN
        DELETE FROM documents
        WHERE kind = change->>{DocumentChange.kind} AND name = change->>{DocumentChange.name};
    ELSIF NOT save_document(change, NOT is_new) THEN
        -- A caller's transaction, which takes no lock on the name, has just created it.
        RAISE serialization_failure;
    END IF;
    IF change->{DocumentChange.events} <> '[]' THEN
        PERFORM record(ARRAY(
            SELECT texts(event) FROM jsonb_array_elements(change->{DocumentChange.events}) event
        ), now);
    END IF;
    IF change->{DocumentChange.jobs} <> '[]' THEN
        PERFORM enqueue(change->{DocumentChange.jobs}, NULL, now);
    END IF;
    IF change->{DocumentChange.result} <> 'null' THEN
        PERFORM succeed(change->>{DocumentChange.owner}, change->>{DocumentChange.result}, now);
    END IF;
    IF change->{DocumentChange.deaths} <> 'null' THEN
        UPDATE jobs SET crashes = (change->{DocumentChange.deaths}->0)::int,
            suspicion = (change->{DocumentChange.deaths}->1)::int
        WHERE id = change->>{DocumentChange.owner};
    END IF;
END $$;

-- It runs in a caller's transaction, so it only appends, and takes no lock that a worker needs.
CREATE OR REPLACE FUNCTION create_documents(changes jsonb) RETURNS bool LANGUAGE plpgsql AS $$
BEGIN
    IF NOT save_document(changes->0, false) THEN
        RETURN false;
    END IF;
    PERFORM save_document(change, false) FROM jsonb_array_elements(changes - 0) change;
    RETURN true;
END $$;

-- Returns whether it was saved. Without `replacing`, a document of that name stays as it is.
CREATE OR REPLACE FUNCTION save_document(change jsonb, replacing bool) RETURNS bool
LANGUAGE plpgsql AS $$
DECLARE
    given documents;
BEGIN
    given.kind := change->>{DocumentChange.kind};
    given.name := change->>{DocumentChange.name};
    given.revision := change->>{DocumentChange.revision};
    given.due_at := change->>{DocumentChange.due_at};
    given.owner := change->>{DocumentChange.owner};
    given.list_name := change->>{DocumentChange.list_name};
    given.position := change->>{DocumentChange.position};
    given.body := change->>{DocumentChange.body};
    IF replacing THEN
        INSERT INTO documents AS d (kind, name, revision, due_at, owner, list_name, body) VALUES (
            given.kind, given.name, given.revision, given.due_at, given.owner, given.list_name,
            given.body
        ) ON CONFLICT (kind, name) DO UPDATE SET
            revision = given.revision, due_at = given.due_at, owner = given.owner,
            list_name = given.list_name, body = given.body,
            position = CASE WHEN d.list_name = given.list_name THEN d.position
                ELSE excluded.position END;
    ELSE
        INSERT INTO documents (kind, name, revision, due_at, owner, list_name, body) VALUES (
            given.kind, given.name, given.revision, given.due_at, given.owner, given.list_name,
            given.body
        ) ON CONFLICT (kind, name) DO NOTHING;
    END IF;
    IF FOUND AND given.position IS NOT NULL THEN
        UPDATE documents SET position = given.position
        WHERE kind = given.kind AND name = given.name;
    END IF;
    RETURN FOUND;
END $$;

CREATE OR REPLACE FUNCTION drop_owned_documents(ids text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM documents WHERE owner = ANY (ids);
END $$;
