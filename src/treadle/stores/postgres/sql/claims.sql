-- Choosing the next jobs for a worker, and starting them.

-- Chooses up to `most` jobs, of rank `worst` or better, as if the queues in scope were one. Unless
-- `c.ready` lists subqueues, `of_queue` is the only one that has ungated jobs. Those are read from
-- the front, or else from after `last`.
--
-- Works in rounds. Each merges the first ungated jobs with what the first lanes offer, and takes
-- jobs in order until the best one may be among those that it has not seen.
CREATE OR REPLACE FUNCTION choose(
    INOUT c claiming, of_queue text, most int, worst bigint, gated bool, last offer = NULL
) LANGUAGE plpgsql AS $$
DECLARE
    rounds int := 0;
    wasted int := 0;  -- the work of the rounds that chose nothing, in lanes
    unwanted int := 0;  -- the jobs out of scope that were met in the queue
    passed bigint[] := '{}';  -- see `move_lanes`
    counted bool := c.caps IS NOT NULL OR c.room IS NOT NULL;
    offers offer[];
    next offer;
    more bool;
    missed bool;
    bytes bigint := c.bytes;
    wanted tid[];
    locked tid[];
    seen offer[];
BEGIN
    last.rank := coalesce(last.rank, -9223372036854775807);
    last.seq := coalesce(last.seq, 0);
    LOOP
        IF c.ready IS NOT NULL THEN
            offers := fronts_of_subqueues(c, last, most, rounds);
            rounds := rounds + 1;
        ELSIF of_queue IS NOT NULL AND is_served(of_queue, c) THEN
            offers := front_of_queue(c, of_queue, last, most + {MANY_UNWANTED});
        ELSE
            offers := '{}';
        END IF;
        IF gated THEN
            offers := merged(offers, gated_offers(
                first_lanes(c, passed, greatest(most, 32, wasted)), c.root, most, c.now
            ));
        END IF;
        EXIT WHEN offers = '{}';

        more := false;
        missed := false;
        wanted := '{}';
        seen := '{}';
        FOREACH next IN ARRAY offers LOOP
            EXIT WHEN next.rank > worst;
            IF next.lane IS NOT NULL THEN
                seen := array_append(seen, next);
            END IF;
            IF next.at IS NULL OR next.shut IS NOT NULL THEN
                unwanted := unwanted + (next.lane IS NULL)::int;
            ELSIF counted AND (c.names->next.name <> 'null' OR c.room ? next.queue) THEN
                -- It is locked at once, so that a job which is not to be had uses up no room.
                IF next.lane IS NOT NULL OR lock_jobs(ARRAY[next.at]) <> '{}' THEN
                    wanted := array_append(wanted, next.at);
                    bytes := bytes + next.bytes;
                    c := use_room(c, next);
                    more := NOT in_scope(next.queue, next.name, NULL, c);
                ELSE
                    missed := true;
                END IF;
            ELSE
                wanted := array_append(wanted, next.at);
                bytes := bytes + next.bytes;
            END IF;
            EXIT WHEN more OR next.edge OR cardinality(wanted) = most OR bytes >= {CLAIM_BYTES};
        END LOOP;
        last := next;

        locked := lock_jobs(wanted);
        c.chosen := c.chosen || locked;
        c.free := c.free - cardinality(locked);
        c.bytes := bytes;
        most := most - cardinality(locked);
        IF seen <> '{}' THEN
            PERFORM pass_gates(seen, c.root IS NULL, c.now);
            c := start_chosen(c);
            passed := move_lanes(seen, c.root IS NULL, passed);
        END IF;
        EXIT WHEN most = 0;
        IF locked = '{}' THEN
            wasted := wasted + greatest(cardinality(seen), 64);
        END IF;
        IF bytes >= {CLAIM_BYTES} OR wasted >= 1536 THEN
            c.wake_in := 0;
            EXIT;
        ELSIF missed OR cardinality(locked) < cardinality(wanted) THEN
            -- Whoever has locked the others will probably start them, but may not.
            c.wake_in := least(c.wake_in, {LOOK_AGAIN});
        ELSE
            EXIT WHEN NOT (more OR last.edge);
        END IF;
        EXIT WHEN last.rank > worst;
        IF unwanted >= {MANY_UNWANTED} AND c.ready IS NULL THEN
            c.ready := ready_subqueues(c);
        END IF;
    END LOOP;
    c.last := last;
END $$;

-- Fills a batch from a queue that has no rival.
--
-- The index keeps the entries of claimed jobs until a vacuum, which an old transaction holds up,
-- and every claim would step over them. One that finds very many gives the worker a *bookmark*:
-- the queue, rank and seq that it has got to. Its next claims go on from there, until one falls
-- short at that rank, or the worker drops it. Only a job that returns to an earlier place waits.
CREATE OR REPLACE FUNCTION choose_alone(INOUT c claiming, of_queue text, gated bool, bookmark jsonb)
LANGUAGE plpgsql AS $$
DECLARE
    too_many bigint := entries_read() + 4 * c.free::bigint + {MANY_DEAD};
    last offer;
BEGIN
    IF (bookmark->>0 = of_queue) IS TRUE AND c.root IS NULL
        AND (bookmark->1)::bigint <= best_possible_rank()
    THEN
        last.rank := bookmark->1;
        last.seq := bookmark->2;
    END IF;
    c := choose(c, of_queue, c.free, last.rank, gated, last);
    IF c.free = 0 AND (last.seq IS NOT NULL OR entries_read() > too_many) THEN
        c.bookmark := jsonb_build_array(of_queue, (c.last).rank, (c.last).seq);
    ELSIF last.seq IS NOT NULL THEN
        c.wake_in := 0;
    END IF;
END $$;

-- A page of entries that are known to be dead costs about as much as ten that are not.
CREATE OR REPLACE FUNCTION entries_read() RETURNS bigint LANGUAGE sql AS $$
    SELECT pg_stat_get_xact_tuples_returned('jobs_queued'::regclass)
        + 10 * pg_stat_get_xact_blocks_fetched('jobs_queued'::regclass)
$$;

-- Gated offers keep their order. See `gated_offers`.
CREATE OR REPLACE FUNCTION merged(ungated offer[], gated offer[]) RETURNS offer[]
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF gated IS NULL OR ungated = '{}' THEN
        RETURN coalesce(gated, ungated);
    END IF;
    RETURN ARRAY(
        SELECT (at, rank, seq, queue, bytes, edge, lane, id, gates, shut, name)::offer
        FROM unnest(ungated || gated) WITH ORDINALITY ORDER BY rank, seq, ordinality
    );
END $$;

-- Those of the jobs that nobody else has locked, or changed since they were read.
CREATE OR REPLACE FUNCTION lock_jobs(wanted tid[]) RETURNS tid[] LANGUAGE plpgsql AS $$
BEGIN
    IF wanted = '{}' THEN
        RETURN wanted;
    END IF;
    RETURN ARRAY(
        SELECT at FROM (SELECT unnest(wanted)) given (at),
            LATERAL (SELECT ctid FROM jobs WHERE ctid = at FOR UPDATE SKIP LOCKED) free
        WHERE free.ctid = at
    );
END $$;

-- Counts a job against its cap and its queue's concurrency.
CREATE OR REPLACE FUNCTION use_room(INOUT c claiming, job offer) LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    cap int := c.names->>job.name;
BEGIN
    IF cap IS NOT NULL THEN
        c.caps[cap] := c.caps[cap] - 1;
    END IF;
    IF c.room ? job.queue THEN
        c.room := c.room || jsonb_build_object(job.queue, (c.room->job.queue)::bigint - 1);
    END IF;
END $$;

-- The caller holds the gate lock, so no other claim on a limited queue is under way.
CREATE OR REPLACE FUNCTION queue_room() RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    taken jsonb := (
        SELECT jsonb_object_agg(queue, claims)
        FROM (SELECT queue, count(*) AS claims FROM jobs WHERE claimed GROUP BY queue) counted
    );
BEGIN
    RETURN (
        SELECT jsonb_object_agg(
            name, CASE WHEN paused THEN 0 ELSE concurrency - coalesce((taken->name)::bigint, 0) END
        ) FROM queue_settings WHERE paused OR concurrency IS NOT NULL
    );
END $$;

-- Adds a batch to `c.claims`, and its payloads, end to end, to `c.payloads`. A batch has a list for
-- each field that all jobs have, and one with the rest of the `Claim` of each job that needs more.
CREATE OR REPLACE FUNCTION start_chosen(INOUT c claiming) LANGUAGE plpgsql AS $$
DECLARE
    batch record;
    ignored text;
BEGIN
    IF c.chosen = '{}' THEN
        RETURN;
    END IF;
    WITH begun AS (
        UPDATE jobs j SET
            state = 'running', claimed = true, worker = c.worker, exchange = c.call,
            token = token + 1, lane = NULL, reason = NULL, deadline = NULL, wake_at = NULL,
            attempts = attempts + is_attempt(phase)::int,
            non_starts = non_starts + (NOT is_attempt(phase))::int,
            started_at = CASE WHEN is_attempt(phase) THEN c.now ELSE started_at END
        FROM (SELECT unnest(c.chosen)) chosen (at) WHERE j.ctid = at
        RETURNING id, name, queue, priority, run_at, payload, is_plain(j) AS plain,
            CASE WHEN NOT is_plain(j) OR options IS NOT NULL THEN json_build_array(
                token, kind, phase, attempts, crashes, suspicion, json_build_array(
                    options, failures_by_policy, logs, parent, root,
                    CASE phase WHEN 'gather' THEN plan END, closing, timed_out, expansion_id,
                    token - non_starts, output_size, cancelling
                )
            ) END AS rest,
            CASE WHEN NOT is_plain(j) AND is_attempt(phase)
                THEN event_of('started', j, NULL, NULL) END AS event
    ), counted AS (
        INSERT INTO count_changes SELECT 'running', queue, name, count(*), 'queued'
        FROM begun GROUP BY queue, name
    )
    SELECT json_build_array(
            array_agg(id), array_agg(name), array_agg(queue), array_agg(priority),
            array_agg(run_at), array_agg(octet_length(payload)), array_agg(rest)
        ) AS claims, string_agg(payload, '') AS payloads,
        array_agg(id) FILTER (WHERE plain) AS plain_ids,
        array_agg(name) FILTER (WHERE plain) AS plain_names,
        array_agg(event) FILTER (WHERE event IS NOT NULL) AS events
    INTO batch FROM begun;
    ignored := record_plain('started', batch.plain_ids, batch.plain_names, c.now);
    IF batch.events IS NOT NULL THEN
        ignored := record(batch.events, c.now);
    END IF;
    c.claims := c.claims || batch.claims;
    c.payloads := coalesce(c.payloads || batch.payloads, batch.payloads);
    c.chosen := '{}';
END $$;
