-- Events, kept in batches.
--
-- Batches are numbered before they commit, and commit in any order, so a reader's place cannot be
-- a number. It is a snapshot: the reader has had the batches of every transaction visible in it.
-- To go on it takes a newer snapshot, and reads what is visible only in that, in order of number.
--
-- A transaction's id means nothing in a copy of the store, such as a restored dump, where the same
-- id may be yet to come. So each batch and each cursor has an *origin*, which `event_origin` makes
-- differ between copies. Batches of another origin are never read, and its cursors have expired.

-- An event, as the fields of `StoredEvent`. They are all text, because one array of text for a
-- whole batch becomes JSON much faster than a JSON value for each event.
CREATE OR REPLACE FUNCTION event_of(what text, job jobs, reason text, data text) RETURNS text[]
LANGUAGE sql STABLE AS $$
    SELECT ARRAY[what, job.kind, job.id, job.name, job.attempts::text, job.root, reason, data]
$$;

CREATE OR REPLACE FUNCTION record(batch text[][], now bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    many int := array_length(batch, 1);
    ignored text;
BEGIN
    IF many > {BATCH} THEN
        PERFORM send_keepalive(), record(batch[: many / 2], now);
        PERFORM record(batch[many / 2 + 1 :], now);
    ELSIF many > 0 THEN
        INSERT INTO event_batches (origin, time, size, events)
        VALUES (event_origin(), now, many, to_json(batch));
        ignored := set_config('treadle.recorded', 'on', true);
    END IF;
END $$;

-- Records the same event for each of some plain jobs. The batch is one object, not a list.
CREATE OR REPLACE FUNCTION record_plain(what text, ids text[], names text[], now bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    many int := cardinality(ids);
BEGIN
    IF many > {BATCH} THEN
        PERFORM send_keepalive(), record_plain(what, ids[: many / 2], names[: many / 2], now);
        PERFORM record_plain(what, ids[many / 2 + 1 :], names[many / 2 + 1 :], now);
    ELSIF many > 0 THEN
        INSERT INTO event_batches (origin, time, size, events)
        VALUES (event_origin(), now, many, to_json((what, 'job', ids, names)::plain_events));
    END IF;
END $$;

CREATE OR REPLACE FUNCTION local_batches() RETURNS SETOF event_batches LANGUAGE sql STABLE AS $$
    SELECT * FROM event_batches WHERE origin = event_origin()
$$;

-- What has been trimmed in this copy of the store. It has no row before the first trim of a copy.
CREATE OR REPLACE FUNCTION local_trims() RETURNS SETOF treadle LANGUAGE sql STABLE AS $$
    SELECT * FROM treadle WHERE origin = event_origin()
$$;

-- The batches that this transaction has recorded, with or without those of `record_plain`. `record`
-- sets `treadle.recorded`, so that no query is needed if there are none but those.
CREATE OR REPLACE FUNCTION own_events(with_plain bool = true) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    own xid8 := pg_current_xact_id_if_assigned();
BEGIN
    IF own IS NULL
        OR NOT with_plain AND current_setting('treadle.recorded', true) IS DISTINCT FROM 'on'
    THEN
        RETURN NULL;
    END IF;
    RETURN (
        SELECT json_agg(events ORDER BY seq + 0) FROM local_batches()
        WHERE xid = own AND (with_plain OR json_typeof(events) = 'array')
    );
END $$;

-- The batches that all tries of one exchange have recorded. The first try was seconds ago at most,
-- so only the latest batches are searched.
CREATE OR REPLACE FUNCTION events_of_call(wanted bigint) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT json_agg(events ORDER BY seq)
        FROM (SELECT seq, call, events FROM event_batches ORDER BY seq DESC LIMIT 100000) recent
        WHERE call = wanted
    );
END $$;

-- The present snapshot, cut off after the last transaction that recorded a batch. After a crash,
-- the server may reuse the ids of later transactions that rolled back. A cursor that counted those
-- as read would skip the events of the transactions that get the ids next.
CREATE OR REPLACE FUNCTION lasting_snapshot() RETURNS pg_snapshot LANGUAGE plpgsql STABLE AS $$
DECLARE
    whole pg_snapshot := pg_current_snapshot();
    next bigint := 1 + greatest(
        (SELECT xid FROM local_batches() WHERE xid < pg_snapshot_xmax(whole)
            ORDER BY xid DESC LIMIT 1),
        (SELECT trimmed_xid FROM local_trims()), '0'
    )::text::bigint;
    -- The first three numbers of each epoch are not transactions.
    cut xid8 := (next + greatest(0, 3 - next % 4294967296))::text;
BEGIN
    RETURN format('%s:%s:%s', least(pg_snapshot_xmin(whole), cut), cut, array_to_string(
        ARRAY(SELECT open FROM pg_snapshot_xip(whole) open WHERE open < cut), ','
    ));
END $$;

CREATE OR REPLACE FUNCTION has_clue(events text, clues jsonb) RETURNS bool
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM jsonb_array_elements(clues) clue
        WHERE strpos(events, clue->>0) > 0 AND strpos(events, clue->>1) > 0
    );
END $$;

-- Reads about `most` events from a reader's place. The reader has had every batch that is visible
-- in the snapshot `had`. If it stopped partway through a later snapshot, that is `upto`, and
-- `from_seq` is the next batch. Reading ends at the snapshot `until`, or else at the present. A
-- batch in which none of the `clues` occurs is given with no events.
--
-- The reply has four parts: whether the place is 'good', 'expired' or 'foreign'; the batches, each
-- with its `had` and `upto`; the snapshot to go on from, if no batch is left; and two origins.
-- Those are this copy's, and the one assumed for cursors of format 1, which carry none.
CREATE OR REPLACE FUNCTION read_events(
    had pg_snapshot, upto pg_snapshot, from_seq bigint, most bigint, until pg_snapshot, clues jsonb
) RETURNS json LANGUAGE plpgsql STABLE AS $$
DECLARE
    present pg_snapshot := coalesce(until, lasting_snapshot());
    batch record;
    wanted bool;
    batches json[] := '{}';
    origins bigint[] := ARRAY[event_origin(), (SELECT origin FROM treadle)];
BEGIN
    IF had IS NULL THEN
        RETURN json_build_array('good', batches, present, origins);
    ELSIF pg_snapshot_xmax(coalesce(upto, had)) > pg_snapshot_xmax(pg_current_snapshot()) THEN
        RETURN json_build_array('foreign', batches, NULL, origins);
    ELSIF has_missed(coalesce(upto, had))
        OR has_missed(had) AND from_seq <= (SELECT trimmed_seq FROM local_trims())
    THEN
        RETURN json_build_array('expired', batches, NULL, origins);
    END IF;
    LOOP
        IF upto IS NULL THEN
            upto := present;
            from_seq := least(
                (SELECT min(seq + 0) FROM local_batches() WHERE xid >= pg_snapshot_xmax(had)
                    AND xid < pg_snapshot_xmax(present)),
                (SELECT min(seq + 0) FROM local_batches()
                    WHERE xid = ANY (ARRAY(SELECT pg_snapshot_xip(had))))
            );
        END IF;
        FOR batch IN
            SELECT * FROM local_batches() WHERE seq >= from_seq
                AND pg_visible_in_snapshot(xid, upto) AND NOT pg_visible_in_snapshot(xid, had)
            ORDER BY seq
        LOOP
            wanted := clues IS NULL OR has_clue(batch.events::text, clues);
            batches := batches || json_build_array(
                had, upto, batch.seq, batch.time, CASE WHEN wanted THEN batch.events ELSE '[]' END
            );
            most := most - CASE WHEN wanted THEN batch.size ELSE 1 END;
            IF most <= 0 THEN
                RETURN json_build_array('good', batches, NULL, origins);
            END IF;
        END LOOP;
        EXIT WHEN upto::text = present::text;
        had := upto;
        upto := NULL;
    END LOOP;
    RETURN json_build_array('good', batches, present, origins);
END $$;

-- Whether a transaction that is not visible in the snapshot may have had its batches trimmed.
CREATE OR REPLACE FUNCTION has_missed(had pg_snapshot) RETURNS bool LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM local_trims() gone WHERE gone.trimmed_xid >= pg_snapshot_xmax(had) OR EXISTS (
            SELECT FROM pg_snapshot_xip(had) open
            WHERE open <= gone.trimmed_xid AND open <> ALL (gone.spared_xids)
                AND (SELECT xid FROM local_batches() WHERE xid = open LIMIT 1) IS NULL
        )
    );
END $$;

-- Drops a bounded number of batches in order of transaction id. It stops before the first
-- transaction that has a batch from `cutoff` or later, or that had not ended at one of the `places`
-- of readers. Each of those is an origin and a snapshot.
CREATE OR REPLACE FUNCTION trim_events(cutoff bigint, places jsonb) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    kept_from xid8 := (
        SELECT pg_snapshot_xmin((place->>1)::pg_snapshot) FROM jsonb_array_elements(places) place
        WHERE (place->>0)::bigint = event_origin() ORDER BY 1 LIMIT 1
    );
    gone record;
    restored bigint;
BEGIN
    -- Batches that were restored from another copy have the lowest numbers. Nobody can read them.
    DELETE FROM event_batches WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM (SELECT ctid, origin FROM event_batches ORDER BY seq LIMIT {BATCH}) oldest
        WHERE origin <> event_origin()
    ));
    GET DIAGNOSTICS restored = ROW_COUNT;
    IF restored > 0 THEN
        RETURN restored;
    END IF;

    WITH first AS (
        SELECT xid, bool_or(time >= cutoff OR xid >= kept_from IS TRUE) OVER (ORDER BY xid) AS kept
        FROM (SELECT xid, time FROM event_batches ORDER BY xid LIMIT {BATCH}) oldest
    ), dropped AS (
        DELETE FROM event_batches
        WHERE xid <= (SELECT xid FROM first WHERE NOT kept ORDER BY xid DESC LIMIT 1)
        RETURNING xid, seq
    )
    SELECT count(*) AS batches, max(seq) AS seq, (array_agg(xid ORDER BY xid DESC))[1] AS xid,
        ARRAY(SELECT pg_snapshot_xip(pg_current_snapshot())) AS open
    INTO gone FROM dropped;
    IF gone.batches > 0 THEN
        UPDATE treadle SET
            origin = event_origin(), spared_xids = gone.open,
            trimmed_xid = greatest(gone.xid, (SELECT trimmed_xid FROM local_trims())),
            trimmed_seq = greatest(gone.seq, trimmed_seq);
    END IF;
    RETURN gone.batches;
END $$;
