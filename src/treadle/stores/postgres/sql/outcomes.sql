-- What workers report. Each outcome and each update is a JSON array with the fields of its record.

CREATE OR REPLACE FUNCTION ids_in(batch jsonb) RETURNS text[] LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN ARRAY(SELECT item->>0 FROM jsonb_array_elements(batch) item);
END $$;

CREATE OR REPLACE FUNCTION save_updates(worker_id text, updates jsonb, now bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    one jsonb;
    told text[][];
    recorded text[][];
BEGIN
    FOR one IN SELECT jsonb_array_elements(updates) LOOP
        UPDATE jobs j
            SET progress = coalesce(one->>{ProgressUpdate.progress}, progress),
            logs = coalesce(one->>{ProgressUpdate.logs}, logs)
        WHERE id = one->>{ProgressUpdate.id}
            AND is_claimed_by(j, worker_id, (one->{ProgressUpdate.token})::bigint)
        RETURNING ARRAY(
            SELECT event_of(event->>0, j, NULL, event->>1)
            FROM jsonb_array_elements(one->{ProgressUpdate.events}) event
        ) INTO told;
        recorded := recorded || told;
        IF FOUND AND one->>{ProgressUpdate.output} IS NOT NULL THEN
            PERFORM append_output(
                one->>{ProgressUpdate.id}, one->>{ProgressUpdate.output},
                (one->{ProgressUpdate.output_size})::int
            );
        END IF;
    END LOOP;
    PERFORM record(recorded, now);
END $$;

CREATE OR REPLACE FUNCTION settle(worker_id text, outcomes jsonb, attached text[], now bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    batch jsonb[] := ARRAY(SELECT jsonb_array_elements(outcomes));
    done int := 0;
    closer record;
    ended_run text;
    resting text[];
BEGIN
    PERFORM send_keepalive();  -- Merely copying a large expansion takes a while.
    IF lock_roots(ids_in(outcomes)) THEN
        -- A step with `ends_run`, or a run that cancels its steps, changes how other outcomes of
        -- its run are settled. So each of those is settled by itself, in its place in the batch.
        FOR closer IN
            SELECT place::int, outcome FROM unnest(batch) WITH ORDINALITY list (outcome, place),
            LATERAL (
                SELECT ends_run FROM jobs WHERE id = outcome->>{ClaimOutcome.id} OFFSET 0
            ) j
            WHERE CASE outcome->>{ClaimOutcome.verdict} WHEN 'succeeded' THEN j.ends_run
                WHEN 'extended' THEN outcome->>{ClaimOutcome.reason} IS NOT NULL END
            ORDER BY place
        LOOP
            resting := resting
                || settle_together(worker_id, batch[done + 1 : closer.place - 1], attached, now);
            SELECT parent INTO ended_run FROM jobs j
            WHERE id = closer.outcome->>{ClaimOutcome.id}
                AND closer.outcome->>{ClaimOutcome.verdict} = 'succeeded'
                AND (NOT closing AND state = 'running') IS TRUE
                AND is_claimed_by(j, worker_id, (closer.outcome->{ClaimOutcome.token})::bigint);
            resting := resting || settle_together(worker_id, ARRAY[closer.outcome], attached, now);
            IF ended_run IS NOT NULL THEN
                resting := resting || end_early(ended_run, now);
            END IF;
            done := closer.place;
        END LOOP;
    END IF;
    resting := resting || settle_together(worker_id, batch[done + 1 :], attached, now);
    PERFORM pass_on(resting, now);
END $$;

-- Settles the successes of jobs on their first claims. None is a step or has steps, so they need no
-- root's lock. It leaves to `settle_together` those that have gates, or whose claims are stale.
CREATE OR REPLACE FUNCTION settle_plain(worker_id text, ids text[], results text[], now bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    ended record;
    ignored text;
BEGIN
    WITH succeeded AS (
        UPDATE jobs j SET state = 'succeeded', finished_at = now, claimed = false, result = o.result
        FROM (SELECT unnest(ids), unnest(results)) o (id, result)
        WHERE j.id = ANY (ARRAY[o.id])  -- Unlike `=`, this leaves the planner no other join.
            AND (is_plain(j) AND j.state = 'running' AND j.worker = worker_id AND j.gates IS NULL)
                IS TRUE
        RETURNING j.id, j.queue, j.name
    ), counted AS (
        INSERT INTO count_changes
        SELECT 'succeeded', queue, name, count(*), 'running', minute_of(now)
        FROM succeeded GROUP BY queue, name
    )
    SELECT array_agg(id) AS ids, array_agg(name) AS names INTO ended FROM succeeded;
    IF ended.ids IS NOT NULL THEN
        ignored := record_plain('succeeded', ended.ids, ended.names, now);
        ignored := tell_waiters(ended.ids);
        ignored := free_slots(ended.ids);
    END IF;
    IF ended.ids IS NULL OR cardinality(ended.ids) < cardinality(ids) THEN
        PERFORM settle_together(worker_id, ARRAY(
            SELECT jsonb_build_array(id, 1, 'succeeded', place)
            FROM unnest(ids) WITH ORDINALITY list (id, place)
        ), results, now);
    END IF;
END $$;

-- Claims have ended, which may have made room in a queue that has a concurrency.
CREATE OR REPLACE FUNCTION wake_for_room() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM wake_workers() FROM queue_settings WHERE concurrency IS NOT NULL LIMIT 1;
END $$;

-- Whether an outcome only hands a run back, waits or undoes.
CREATE OR REPLACE FUNCTION starts_no_work(outcome jsonb) RETURNS bool LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE outcome->>{ClaimOutcome.verdict}
        WHEN 'extended' THEN coalesce(
            outcome->{ClaimOutcome.expansion}->{Expansion.steps}->0->{FlatStep.protection}
                = to_jsonb({Protection.ALL}::text), true)
        ELSE outcome->>{ClaimOutcome.verdict} IN ('released', 'unstarted', 'crashed', 'suspected')
    END
$$;

-- Settles outcomes that do not affect each other, with one statement for each verdict.
CREATE OR REPLACE FUNCTION settle_together(
    worker_id text, batch jsonb[], attached text[], now bigint
) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    endings ending[];
    reports report[];
    resting text[];
BEGIN
    WITH judged AS (
        SELECT j.ctid, j.id, j.cancelling, outcome, CASE
            WHEN j.state <> 'running' THEN 'discarded'
            WHEN verdict IN {FINISHED} THEN verdict
            WHEN j.closing AND NOT (j.phase = 'gather' AND starts_no_work(outcome)) THEN 'closed'
            WHEN j.cancelling IS NOT NULL AND j.phase = 'run' AND verdict IN ('retry', 'snoozed')
                THEN 'stopped'
            WHEN verdict = 'crashed' AND j.crashes + 1 >= {MAX_CRASHES} THEN 'lost'
            ELSE verdict
        END AS verdict
        FROM (
            SELECT outcome, outcome->>{ClaimOutcome.verdict} AS verdict
            FROM unnest(batch) outcome OFFSET 0
        ) given,
        LATERAL (
            SELECT ctid, id, state, phase, closing, crashes, cancelling FROM jobs j
            WHERE id = outcome->>{ClaimOutcome.id}
                AND is_claimed_by(j, worker_id, (outcome->{ClaimOutcome.token})::bigint) FOR UPDATE
        ) j OFFSET 0
    )
    SELECT
        array_agg(CASE verdict
            WHEN 'closed' THEN (ctid, 'skipped', {Reason.RUN_ENDED}, NULL, NULL, NULL)::ending
            WHEN 'stopped' THEN (ctid, 'cancelled', cancelling, NULL, NULL, NULL)::ending
            WHEN 'lost' THEN (ctid, 'failed', {Reason.CRASHED}, NULL, NULL, NULL)::ending
            ELSE (
                ctid, verdict, outcome->>{ClaimOutcome.reason},
                document_in(outcome, {ClaimOutcome.result}, attached),
                outcome->>{ClaimOutcome.error},
                document_in(outcome, {ClaimOutcome.payload}, attached)
            )::ending
        END) FILTER (WHERE ends),
        array_agg((ctid, id, verdict, outcome)::report) FILTER (WHERE NOT ends)
    INTO endings, reports FROM judged,
        LATERAL (SELECT verdict IN {FINISHED} OR verdict IN ('closed', 'stopped', 'lost'))
            it (ends);

    IF reports IS NULL THEN
        RETURN finish(endings, true, now);
    END IF;
    PERFORM send_keepalive();
    resting := finish(endings, true, now);
    -- Runs that wait come last, since they change other rows, and so those rows' `ctid`s.
    FOR reports IN
        SELECT array_agg((at, id, verdict, outcome)::report ORDER BY ordinality)
        FROM unnest(reports) WITH ORDINALITY,
            LATERAL (SELECT verdict IN ('expanded', 'resumed', 'extended')) it (waits)
        GROUP BY waits, CASE WHEN NOT waits THEN verdict END ORDER BY waits
    LOOP
        CASE (reports[1]).verdict
        WHEN 'discarded' THEN
            UPDATE jobs j SET claimed = false FROM unnest(reports) r WHERE j.ctid = r.at;
        WHEN 'prepared' THEN
            UPDATE jobs j SET
                claimed = false, phase = 'run', crashes = 0, suspicion = 0,
                run_at = now + (r.outcome->{ClaimOutcome.delay})::bigint,
                payload = document_in(r.outcome, {ClaimOutcome.payload}, attached),
                gates = nullif(r.outcome->{ClaimOutcome.gates}, '[]')
            FROM unnest(reports) r WHERE j.ctid = r.at;
        WHEN 'retry' THEN PERFORM retry(reports, now);
        WHEN 'expanded', 'resumed', 'extended' THEN
            resting := resting || await_steps(reports, attached, now);
            CONTINUE;
        WHEN 'snoozed', 'released', 'unstarted', 'crashed', 'suspected' THEN
            PERFORM hand_back(reports, now);
            CONTINUE;
        END CASE;
        resting := resting || proceed(
            ARRAY(SELECT r.id FROM unnest(reports) r), (reports[1]).verdict = 'prepared', now
        );
    END LOOP;
    RETURN resting;
END $$;

CREATE OR REPLACE FUNCTION retry(reports report[], now bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    recorded text[][];
BEGIN
    WITH retried AS (
        UPDATE jobs j SET
            claimed = false, history = archived(j, 'retry', r.outcome->>{ClaimOutcome.error}, now),
            started = started OR is_attempt(phase), started_at = NULL,
            error = r.outcome->>{ClaimOutcome.error},
            failures_by_policy = r.outcome->>{ClaimOutcome.failures_by_policy}, phase = 'run',
            timed_out = false, cancelling = NULL, crashes = 0, suspicion = 0,
            run_at = now + (r.outcome->{ClaimOutcome.delay})::bigint
        FROM unnest(reports) r WHERE j.ctid = r.at
        RETURNING event_of('retrying', j, NULL, j.error)
    )
    SELECT array_agg(event_of) INTO recorded FROM retried;
    PERFORM record(recorded, now);
END $$;

-- Puts jobs back without spending their attempts. The reports must all have the same verdict.
CREATE OR REPLACE FUNCTION hand_back(reports report[], now bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    ids text[] := ARRAY(SELECT r.id FROM unnest(reports) r);
    unstarted bool := (reports[1]).verdict = 'unstarted';
    ending text := CASE (reports[1]).verdict WHEN 'unstarted' THEN 'released'
        WHEN 'suspected' THEN 'crashed' ELSE (reports[1]).verdict END;
BEGIN
    PERFORM record(ARRAY(
        SELECT CASE ending WHEN 'crashed' THEN event_of('retrying', j, {Reason.CRASHED}, NULL)
            ELSE event_of(ending, j, NULL, NULL) END
        FROM unnest(reports) r JOIN jobs j ON j.ctid = r.at
    ), now);
    UPDATE jobs j SET
        claimed = false,
        crashes = CASE ending WHEN 'snoozed' THEN 0 ELSE crashes + (r.verdict = 'crashed')::int END,
        suspicion = CASE ending WHEN 'snoozed' THEN 0
            ELSE suspicion + (r.verdict = 'suspected')::int END,
        attempts = attempts - is_attempt(phase)::int,
        non_starts = non_starts + (unstarted AND is_attempt(phase))::int,
        history = CASE WHEN is_attempt(phase) THEN archived(j, ending, NULL, now)
            ELSE history END,
        started = started OR is_attempt(phase) AND NOT unstarted,
        deadline = CASE WHEN unstarted AND NOT started
            THEN expiry(phase, coalesce(due_at, run_at), expires_in) END,
        started_at = CASE WHEN NOT is_attempt(phase) THEN started_at END,
        -- A job that began an attempt was due, even if the clock has since stepped back.
        run_at = coalesce(due_at, least(run_at, CASE WHEN is_attempt(phase) THEN now END))
    FROM unnest(reports) r, LATERAL (
        SELECT CASE WHEN ending = 'snoozed' OR unstarted AND delay > 0
            THEN CASE WHEN woken = token THEN now ELSE now + delay END END
        FROM CAST(r.outcome->{ClaimOutcome.delay} AS bigint) delay, jobs WHERE ctid = r.at
    ) delayed (due_at)
    WHERE j.ctid = r.at;
    PERFORM proceed(ids, false, now);
    -- A run may have been woken, and has yet to see why.
    PERFORM queue_to_gather(ARRAY(
        SELECT id FROM jobs WHERE id = ANY (ids) AND phase = 'gather' AND NOT timed_out
    ));
END $$;

-- Makes runs wait for their steps.
CREATE OR REPLACE FUNCTION await_steps(reports report[], attached text[], now bigint) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    r report;
    resting text[];
    gathering text[];
BEGIN
    PERFORM delete_expansions(array_agg(expansion_id)) FROM jobs
    WHERE id = ANY (ARRAY(SELECT id FROM unnest(reports) WHERE verdict = 'expanded'))
        AND expansion_id IS NOT NULL;
    WITH waiting AS (
        UPDATE jobs j SET
            previous_state = state, state = 'waiting', claimed = false, phase = 'gather',
            crashes = 0, suspicion = 0,
            started = started OR is_attempt(phase), started_at = coalesce(started_at, now),
            deadline = least(coalesce(started_at, now) + timeout, recheck_at),
            wake_at = least(coalesce(started_at, now) + timeout, recheck_at),
            recheck = coalesce(
                recheck_at < coalesce(started_at, now) + timeout, recheck_at IS NOT NULL
            ),
            expansion_id = coalesce(e->>{Expansion.expansion_id}, expansion_id),
            plan = coalesce(e->>{Expansion.plan}, plan),
            size = coalesce((e->>{Expansion.first})::int + added, size),
            pending = pending + coalesce(added, 0),
            awaited = CASE given.verdict WHEN 'resumed' THEN awaited
                ELSE (e->>{Expansion.expansion_id}) || '.' || (e->>{Expansion.awaited}) END,
            watching = coalesce((e->>{Expansion.watching})::bool, watching)
        FROM unnest(reports) given,
            LATERAL (SELECT given.outcome->{ClaimOutcome.expansion} OFFSET 0) expansion (e),
            LATERAL (
                SELECT jsonb_array_length(e->{Expansion.steps}),
                    (given.outcome->>{ClaimOutcome.timeout})::bigint,
                    CASE WHEN given.verdict = 'extended'
                        THEN now + nullif((given.outcome->>{ClaimOutcome.delay})::bigint, 0) END
            ) terms (added, timeout, recheck_at)
        WHERE j.ctid = (SELECT ctid FROM jobs WHERE id = given.id)
        RETURNING j.state, j.queue, j.name, j.previous_state
    )
    INSERT INTO count_changes SELECT state, queue, name, count(*), previous_state
    FROM waiting GROUP BY 1, 2, 3, 5;

    FOREACH r IN ARRAY reports LOOP
        IF r.verdict = 'resumed' THEN
            PERFORM resume(r.id, NULL, now);
        ELSE
            IF r.outcome->>{ClaimOutcome.reason} IS NOT NULL THEN
                resting := resting || cancel_below(r.id, r.outcome->>{ClaimOutcome.reason}, now);
            END IF;
            PERFORM prepare_to_extend(r.id, r.outcome->{ClaimOutcome.expansion}, now);
        END IF;
    END LOOP;
    -- One statement inserts the steps of all the runs.
    PERFORM send_keepalive(), insert_jobs(
        array_agg(given.outcome->{ClaimOutcome.expansion}->{Expansion.steps}), array_agg(j.id),
        array_agg(coalesce(j.root, j.id)), array_agg(j.reserved_for), attached, now
    ) FROM unnest(reports) given,
        LATERAL (SELECT id, root, reserved_for FROM jobs WHERE id = given.id OFFSET 0) j;
    FOREACH r IN ARRAY reports LOOP
        IF r.verdict = 'extended' AND r.outcome->{ClaimOutcome.expansion}->-1 <> '{}' THEN
            resting := resting || join_earlier(r.outcome->{ClaimOutcome.expansion}, now);
        END IF;
    END LOOP;

    SELECT array_agg(j.id) INTO gathering
    FROM unnest(reports) given, LATERAL (SELECT * FROM jobs WHERE id = given.id OFFSET 0) j
    WHERE j.state = 'waiting' AND CASE WHEN given.verdict = 'extended' THEN
        j.pending = 0 AND given.outcome->>{ClaimOutcome.delay} = '0' OR j.woken = j.token
            OR (SELECT finished_at FROM jobs WHERE id = j.awaited) IS NOT NULL
    ELSE j.pending = 0 END;
    PERFORM queue_to_gather(gathering);
    RETURN resting;
END $$;
