-- Telling other processes that there is something to look at.
--
-- Transactions that notify commit one at a time, so none does unless somebody is listening. Each
-- channel has two advisory locks. Every listener shares lock 0, which shows that it is there. A
-- transaction that has found nobody shares lock 1 until it commits, and a new listener waits for
-- those before it first looks at the store. So it either sees a commit or is notified of it.

-- A transaction that has notified cannot be prepared for a two-phase commit. So what a caller's
-- transaction does is left for the next poll.
CREATE OR REPLACE FUNCTION has_listeners(channel text) RETURNS bool LANGUAGE sql AS $$
    SELECT in_own_transaction() AND NOT (
        pg_try_advisory_xact_lock_shared(hashtext(channel), 1)
        AND pg_try_advisory_lock(hashtext(channel), 0) AND pg_advisory_unlock(hashtext(channel), 0)
    )
$$;

-- Wakes idle workers when the transaction commits. Many calls in one transaction send one wake-up.
CREATE OR REPLACE FUNCTION wake_workers() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    ignored text;
BEGIN
    IF has_listeners('{channel}') THEN
        ignored := pg_notify('{channel}', '');
    END IF;
END $$;

-- As `wake_workers`, for jobs that have just been queued. An exchange may go on to claim them, so
-- there it only notes them for `wake_for_unclaimed`.
CREATE OR REPLACE FUNCTION wake_for(ids text[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    noted text := current_setting('treadle.queued', true);
BEGIN
    IF current_setting('treadle.call', true) <> '' AND cardinality(ids) <= 32
        AND coalesce(length(noted), 0) < 1000
    THEN
        noted := set_config('treadle.queued', concat(noted, ' ', array_to_string(ids, ' ')), true);
    ELSE
        PERFORM wake_workers();
    END IF;
END $$;

CREATE OR REPLACE FUNCTION wake_for_unclaimed() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM wake_workers() WHERE EXISTS (
        SELECT FROM jobs WHERE id = ANY (string_to_array(current_setting('treadle.queued'), ' '))
            AND (state = 'queued') IS TRUE
    );
END $$;

-- Keeps hints for `operate`, which sends them after the commit. Notifying from the transaction
-- itself would make workers wait for each other's writes to disk.
CREATE OR REPLACE FUNCTION tell_waiters(hints text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF has_listeners('{hints}') THEN
        PERFORM set_config('treadle.hints', concat_ws(
            ' ', current_setting('treadle.hints', true), array_to_string(hints, ' ')
        ), true);
    END IF;
END $$;

-- A message holds under 8,000 bytes. The pieces overlap, so that each hint is whole in one.
CREATE OR REPLACE FUNCTION send_hints(hints text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify('{hints}', substr(hints, start, 7900))
    FROM generate_series(1, length(hints), 7800) start;
END $$;
