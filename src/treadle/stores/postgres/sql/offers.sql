-- Finding the ungated jobs that a worker could start next.
--
-- A claim reads a queue from its front, at a cost that does not depend on how many names it has.
-- If it meets many jobs there that it may not take, a million more may follow. So it then lists the
-- subqueues that it wants, in `claiming.ready`, and merges the fronts of only those.

CREATE OR REPLACE FUNCTION is_ready(job jobs) RETURNS bool LANGUAGE sql IMMUTABLE AS $$
    SELECT greatest(job.lane, 0) <> 0  -- The condition of the index `jobs_queued`.
$$;

CREATE OR REPLACE FUNCTION is_registered(worker_id text) RETURNS bool LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM worker_leases WHERE id = worker_id COLLATE "C");
END $$;

CREATE OR REPLACE FUNCTION is_served(queue text, c claiming) RETURNS bool LANGUAGE sql STABLE AS $$
    SELECT (c.served IS NULL OR queue = ANY (c.served))
        AND (c.room IS NULL OR coalesce((c.room->queue)::bigint, 1) > 0)
$$;

CREATE OR REPLACE FUNCTION is_wanted(name text, reserved_for text, c claiming) RETURNS bool
LANGUAGE sql STABLE AS $$
    SELECT c.names ? name AND (c.caps IS NULL OR coalesce(c.caps[(c.names->>name)::int], 1) > 0)
        AND (reserved_for IS NULL OR reserved_for = c.worker OR NOT is_registered(reserved_for))
$$;

CREATE OR REPLACE FUNCTION in_scope(queue text, name text, reserved_for text, c claiming)
RETURNS bool LANGUAGE sql STABLE AS $$
    SELECT is_served(queue, c) AND is_wanted(name, reserved_for, c)
$$;

CREATE OR REPLACE FUNCTION is_claimable(job jobs, only_root text, now bigint) RETURNS bool
LANGUAGE sql IMMUTABLE AS $$
    SELECT ((job.deadline IS NULL OR job.deadline > now)
        AND (only_root IS NULL OR only_root IN (job.root, job.id))) IS TRUE
$$;

CREATE OR REPLACE FUNCTION claim_bytes(job jobs) RETURNS int LANGUAGE sql IMMUTABLE AS $$
    SELECT octet_length(job.payload) + coalesce(octet_length(job.plan), 0)
$$;

-- The first `most` queues in scope, by name, that have ungated jobs and follow `earlier`. It takes
-- one probe of the index for each, from the far end, as the entries of claimed jobs pile up at the
-- near one.
CREATE OR REPLACE FUNCTION ready_queues(c claiming, earlier text, most int) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF cardinality(c.served) < {MANY_QUEUES} THEN
        RETURN ARRAY(
            SELECT wanted FROM unnest(c.served) wanted, LATERAL (
                SELECT FROM jobs j WHERE is_ready(j) AND queue = wanted
                ORDER BY -priority DESC, seq DESC LIMIT 1
            ) last WHERE wanted > earlier COLLATE "C" AND is_served(wanted, c)
            ORDER BY wanted COLLATE "C" LIMIT most
        );
    END IF;
    RETURN ARRAY(
        WITH RECURSIVE ready (queue) AS (
            SELECT earlier COLLATE "C"
            UNION ALL
            SELECT next.queue FROM ready, LATERAL (
                SELECT queue FROM jobs j WHERE is_ready(j) AND queue > ready.queue
                ORDER BY queue LIMIT 1
            ) next
        )
        SELECT queue FROM ready WHERE queue <> earlier AND is_served(queue, c) LIMIT most
    );
END $$;

-- The subqueues of any queue that have ungated jobs for this worker, found in the same way.
CREATE OR REPLACE FUNCTION ready_subqueues(c claiming) RETURNS subqueue[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        WITH RECURSIVE ready AS (
            (SELECT lane, queue, name, reserved_for FROM jobs WHERE lane > 0
                ORDER BY lane DESC LIMIT 1)
            UNION ALL
            SELECT next.* FROM ready, LATERAL (
                SELECT lane, queue, name, reserved_for FROM jobs
                WHERE lane > 0 AND lane < ready.lane ORDER BY lane DESC LIMIT 1
            ) next
        )
        SELECT (lane, queue, name, reserved_for)::subqueue FROM ready
        WHERE is_wanted(name, reserved_for, c)
    );
END $$;

-- The `depth` jobs of a queue that follow `last`. One that is out of scope has no `at`.
CREATE OR REPLACE FUNCTION front_of_queue(c claiming, of_queue text, last offer, depth int)
RETURNS offer[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    offers offer[] := ARRAY(
        SELECT (
            CASE WHEN is_wanted(name, reserved_for, c) THEN ctid END, -priority, seq, queue,
            claim_bytes(j), false, NULL, NULL, NULL, NULL, name
        )::offer FROM jobs j
        WHERE is_ready(j) AND queue = of_queue AND (-priority, seq) > (last.rank, last.seq)
            AND is_claimable(j, NULL, c.now)
        ORDER BY -priority, seq LIMIT depth
    );
BEGIN
    IF cardinality(offers) = depth THEN
        offers[depth].edge := true;
    END IF;
    RETURN offers;
END $$;

-- The jobs that follow `last` in each subqueue, merged. Later rounds look deeper, in case one
-- subqueue outranks all the others.
CREATE OR REPLACE FUNCTION fronts_of_subqueues(c claiming, last offer, most int, rounds int)
RETURNS offer[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    subqueues bigint[] := ARRAY(
        SELECT subqueue FROM unnest(c.ready) WHERE in_scope(queue, name, reserved_for, c)
    );
    share bigint := most / greatest(cardinality(subqueues), 1) + 1;
    depth bigint := least(most, share << least(rounds, 20));
BEGIN
    RETURN ARRAY(
        SELECT (at, rank, seq, queue, bytes, edge, NULL, NULL, NULL, NULL, name)::offer
        FROM unnest(subqueues) subqueue, LATERAL (
            SELECT *, row_number() OVER () = depth AS edge FROM (
                SELECT ctid AS at, -priority AS rank, seq, queue, name, claim_bytes(j) AS bytes
                FROM jobs j
                WHERE lane = subqueue AND (-priority, seq) > (last.rank, last.seq)
                    AND is_claimable(j, c.root, c.now)
                ORDER BY -priority, seq LIMIT depth
            ) front
        ) j ORDER BY rank, seq
    );
END $$;
