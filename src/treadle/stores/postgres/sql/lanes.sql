-- The lanes in which gated jobs wait.
--
-- A lane is the queued jobs of one subqueue that have the same gate keys. It is *open*, and so
-- looked at by claims, or it waits on one shut gate. When that gate gets room, only its first lanes
-- are opened; a claim that leaves room at a gate opens the next. So the work of a claim does not
-- depend on how many jobs or lanes wait.
--
-- Only the holder of the gate lock changes lanes or fills gates. Everybody else leaves a *notice*:
-- a row in `arrivals` when a job joins or leaves a lane, or in `vacancies` when a slot comes free.
-- A notice commits with its change. So if a claim parks or drops a lane because it cannot yet see
-- such a change, nothing is lost: a later claim finds the notice and opens the lane.

-- Leaves a notice for each lane of these queued jobs. The jobs of ordered gates get none, and their
-- ids are returned.
CREATE OR REPLACE FUNCTION notify_lanes(gated tid[]) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    back bigint := nextval('turns');
    ordered text[];
BEGIN
    WITH heads AS (
        SELECT DISTINCT ON (lane) -priority AS rank, seq, id, queue, name, gates, reserved_for
        FROM unnest(gated) at JOIN jobs ON ctid = at ORDER BY lane, -priority, seq
    ), noticed AS (
        INSERT INTO arrivals
        SELECT digest(lane_keys(gates, id)::text), subqueue_of(queue, name, reserved_for), 0,
            rank, back, seq, queue, name, lane_keys(gates, id), reserved_for
        FROM heads WHERE NOT is_ordered(gates) ORDER BY seq
    )
    SELECT array_agg(id) INTO ordered FROM heads WHERE is_ordered(gates);
    RETURN ordered;
END $$;

-- Tells workers that jobs have been queued or given a timer. `gated` are the rows of those that
-- are queued behind gates.
CREATE OR REPLACE FUNCTION announce(gated tid[], now bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF gated IS NOT NULL THEN
        PERFORM join_lines(ordered, now) FROM notify_lanes(gated) ordered WHERE ordered <> '{}';
    END IF;
    PERFORM wake_workers();
END $$;

-- Leaves a notice for the lanes of jobs that are about to leave the queue unclaimed. A parked lane
-- opens when its first job leaves, because the next job may carry a larger limit.
CREATE OR REPLACE FUNCTION withdraw(leaving tid[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    gated tid[] := ARRAY(
        SELECT at FROM unnest(leaving) at JOIN jobs ON ctid = at WHERE (lane < 0) IS TRUE
    );
BEGIN
    IF gated <> '{}' THEN
        PERFORM leave_lines(ordered, false) FROM notify_lanes(gated) ordered WHERE ordered <> '{}';
        PERFORM wake_workers();
    END IF;
END $$;

-- The subqueues that have lanes parked on this gate. Gate 0 stands for the open lanes.
CREATE OR REPLACE FUNCTION subqueues_at(wanted bigint) RETURNS SETOF subqueue
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE waiting AS (
        (SELECT subqueue, queue, name, reserved_for FROM lanes WHERE gate = wanted
            ORDER BY -subqueue LIMIT 1)
        UNION ALL
        SELECT next.* FROM waiting, LATERAL (
            SELECT subqueue, queue, name, reserved_for FROM lanes
            WHERE gate = wanted AND -subqueue > -waiting.subqueue
            ORDER BY -subqueue LIMIT 1
        ) next
    )
    SELECT * FROM waiting
$$;

CREATE OR REPLACE FUNCTION is_open(lane lanes) RETURNS bool LANGUAGE sql IMMUTABLE AS $$
    SELECT nullif(lane.gate, 0) IS NULL  -- The condition of the index `lanes_open`.
$$;

-- The queues that have open lanes. They are found as in `ready_queues`.
CREATE OR REPLACE FUNCTION queues_with_lanes() RETURNS text[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        WITH RECURSIVE found AS (
            (SELECT queue FROM lanes l WHERE is_open(l) ORDER BY digest(queue) DESC LIMIT 1)
            UNION ALL
            SELECT next.queue FROM found, LATERAL (
                SELECT queue FROM lanes l WHERE is_open(l) AND digest(queue) < digest(found.queue)
                ORDER BY digest(queue) DESC LIMIT 1
            ) next
        )
        TABLE found
    );
END $$;

-- Subqueues in scope, among which are those of each queue's first `most` open lanes that rank
-- `beyond` and are not `passed`. All that have open lanes will do if they are few. Of many it picks
-- those at the front of each queue, unless lanes that it may not take are in the way there.
CREATE OR REPLACE FUNCTION leading_subqueues(c claiming, beyond bigint, passed bigint[], most int)
RETURNS subqueue[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    depth int := most + cardinality(passed) + {MANY_UNWANTED};
    picked subqueue[];
    will_do bool;
BEGIN
    SELECT array_agg(s) FILTER (WHERE in_scope(s.queue, s.name, s.reserved_for, c)),
        count(*) < {MANY_SUBQUEUES}
    INTO picked, will_do FROM (SELECT * FROM subqueues_at(0) LIMIT {MANY_SUBQUEUES}) s;
    IF will_do THEN
        RETURN picked;
    END IF;
    WITH fronts AS (
        SELECT l.*, count(*) OVER its_queue < depth
            OR count(*) FILTER (WHERE wanted) OVER its_queue >= most AS is_enough
        FROM unnest(CASE WHEN cardinality(c.served) < {MANY_QUEUES} THEN c.served
            ELSE queues_with_lanes() END) served, LATERAL (
            SELECT subqueue, queue, name, reserved_for, is_wanted(name, reserved_for, c)
                AND lane_mark(gate_set, subqueue, rank) <> ALL (passed) AS wanted
            FROM lanes l WHERE is_open(l) AND digest(queue) = digest(served) AND rank > beyond
            ORDER BY rank, turn, head LIMIT depth
        ) l WHERE is_served(served, c) WINDOW its_queue AS (PARTITION BY served)
    )
    SELECT array_agg(DISTINCT (subqueue, queue, name, reserved_for)::subqueue)
        FILTER (WHERE wanted), bool_and(is_enough) IS NOT false
    INTO picked, will_do FROM fronts;
    IF will_do THEN
        RETURN picked;
    END IF;
    RETURN ARRAY(SELECT s FROM subqueues_at(0) s WHERE in_scope(queue, name, reserved_for, c));
END $$;

CREATE OR REPLACE FUNCTION lanes_need_a_look(c claiming) RETURNS bool LANGUAGE plpgsql AS $$
BEGIN
    RETURN c.root IS NOT NULL
        OR (SELECT seq FROM vacancies ORDER BY seq DESC LIMIT 1) IS NOT NULL
        OR (SELECT turn FROM arrivals ORDER BY turn DESC LIMIT 1) IS NOT NULL
        OR EXISTS (SELECT FROM throttles WHERE awaited AND opens_at <= c.now)
        OR EXISTS (SELECT FROM subqueues_at(0) WHERE in_scope(queue, name, reserved_for, c));
END $$;

-- Brings the lanes up to date with a bounded number of notices. True if there may be more.
-- Arrivals are taken from both ends, so that a backlog of them does not hold up a new job.
CREATE OR REPLACE FUNCTION apply_notices(free int, now bigint) RETURNS bool LANGUAGE plpgsql AS $$
DECLARE
    most int := greatest(free, 400);
    taken int;
    changed_lines bigint[];
    gates bigint[];
    widths bigint[];
BEGIN
    WITH arrived AS (
        DELETE FROM arrivals WHERE ctid = ANY (
            ARRAY(SELECT ctid FROM arrivals ORDER BY turn LIMIT most)
            || ARRAY(SELECT ctid FROM arrivals ORDER BY turn DESC LIMIT 100)
        ) RETURNING *
    ), joined AS (
        -- A new lane takes the last turn, unless its gate set already has a turn. A parked lane is
        -- opened only if the job goes to its front, or was there and has left.
        INSERT INTO lanes AS l
        SELECT DISTINCT ON (gate_set, subqueue) gate_set, subqueue, 0, rank,
            coalesce(
                (SELECT turn FROM lanes WHERE gate_set = arrived.gate_set LIMIT 1),
                min(turn) OVER (PARTITION BY gate_set)
            ), head, queue, name, keys, reserved_for
        FROM arrived WHERE gate = 0 ORDER BY gate_set, subqueue, rank, head
        ON CONFLICT (gate_set, subqueue) DO UPDATE
            SET gate = 0, rank = excluded.rank, head = excluded.head
        WHERE (excluded.rank, excluded.head) <= (l.rank, l.head)
    )
    SELECT count(*), array_agg(DISTINCT gate) FILTER (WHERE gate <> 0) INTO taken, changed_lines
    FROM arrived;
    IF changed_lines IS NOT NULL THEN
        PERFORM open_lines(changed_lines);
    END IF;

    WITH freed AS (
        DELETE FROM vacancies WHERE seq > 0 RETURNING gate, slots
    ), refilled AS (
        UPDATE throttles SET awaited = false WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM throttles WHERE awaited AND opens_at <= now
            ORDER BY opens_at LIMIT most
        )) RETURNING gate, least(size, (now - opens_at) / token_interval + 1, most)
    )
    SELECT array_agg(gate), array_agg(slots) INTO gates, widths FROM (
        SELECT gate, sum(slots) AS slots FROM (TABLE freed UNION ALL TABLE refilled) both_kinds
        GROUP BY gate
    ) added;
    PERFORM reopen(gates, widths);
    RETURN taken >= most OR coalesce(cardinality(gates), 0) >= most;
END $$;

-- Opens lanes that are parked on these gates: in each subqueue, as many of the first lanes as the
-- gate has in `widths`.
CREATE OR REPLACE FUNCTION reopen(gates bigint[], widths bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF gates IS NULL THEN
        RETURN;
    END IF;
    UPDATE lanes l SET gate = 0
    FROM unnest(gates, widths) room (gate, width), subqueues_at(room.gate) s, LATERAL (
        SELECT ctid FROM lanes WHERE gate = room.gate AND -subqueue = -s.subqueue
        ORDER BY rank, turn, head LIMIT room.width
    ) front
    WHERE l.ctid = front.ctid;
    IF FOUND THEN
        PERFORM wake_workers();
    END IF;
END $$;

-- The number under which a claim notes in `passed` that it has seen this lane at this rank.
CREATE OR REPLACE FUNCTION lane_mark(gate_set bigint, subqueue bigint, rank bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$
    SELECT gate_set # subqueue # rank
$$;

-- The lanes whose turn it is, and whether more follow them. They all have the same *rank*, which is
-- the negated priority of a lane's first job.
CREATE OR REPLACE FUNCTION first_lanes(c claiming, passed bigint[], most int) RETURNS front
LANGUAGE plpgsql AS $$
DECLARE
    first front;
    subqueues subqueue[];
    gate_sets bigint[];
BEGIN
    IF c.root IS NULL THEN
        subqueues := leading_subqueues(c, -9223372036854775807, passed, most);
        SELECT array_agg(DISTINCT gate_set), min(rank), count(*) = most
        INTO gate_sets, first.rank, first.has_more FROM (
            SELECT l.*, min(l.rank) OVER () AS best FROM unnest(subqueues) s, LATERAL (
                SELECT gate_set, rank, turn, head FROM lanes
                WHERE gate = 0 AND -subqueue = -s.subqueue
                    AND lane_mark(gate_set, subqueue, rank) <> ALL (passed)
                ORDER BY rank, turn, head LIMIT most
            ) l ORDER BY rank, turn, head LIMIT most
        ) open WHERE rank = best;
        -- The lanes of one gate set share a turn, so its parked lanes come with its open ones.
        first.gate_sets := cardinality(gate_sets);
        first.lanes := (
            SELECT array_agg(ctid) FROM lanes
            WHERE gate_set = ANY (gate_sets) AND (rank = first.rank) IS TRUE
                AND in_scope(queue, name, reserved_for, c)
        );
    ELSE  -- What a lane says of its first job need not hold for its first job of this run.
        SELECT array_agg(l.ctid), j.rank, count(DISTINCT l.gate_set), false INTO first
        FROM (SELECT ctid, * FROM lanes WHERE gate_set IS NOT NULL OFFSET 0) l, LATERAL (
            SELECT -priority AS rank FROM jobs j
            WHERE lane = gated_lane(l.gate_set, l.subqueue) AND is_claimable(j, c.root, c.now)
            ORDER BY -priority, seq LIMIT 1
        ) j
        WHERE in_scope(l.queue, l.name, l.reserved_for, c)
            AND lane_mark(l.gate_set, l.subqueue, j.rank) <> ALL (passed)
        GROUP BY j.rank ORDER BY j.rank LIMIT 1;
    END IF;
    RETURN first;
END $$;

-- Updates the lanes after a round of a claim. Those that gave a job take the last turn, and empty
-- ones are dropped. With `park`, those that met a shut gate are parked on it.
--
-- `passed` is what this claim need not look at again. It is returned with the gates that were found
-- shut, and the lanes that stay open although they gave nothing.
CREATE OR REPLACE FUNCTION move_lanes(seen offer[], park bool, passed bigint[]) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    back bigint := nextval('turns');
    gate_sets bigint[];
    turns bigint[];
    gates bigint[];
    widths bigint[];
BEGIN
    passed := passed || ARRAY(
        SELECT DISTINCT digest(shut) FROM unnest(seen) WHERE shut IS NOT NULL
    );
    WITH visited AS (
        SELECT l.ctid AS at, l.gate_set, l.keys, visit.shut, visit.served, first.rank, first.seq,
            lane_mark(l.gate_set, l.subqueue, visit.rank) AS mark, visit.limit_name,
            back + max(visit.served) OVER (PARTITION BY l.gate_set) AS turn
        FROM (
            SELECT o.lane, min(o.rank) AS rank, digest(min(o.shut)) AS shut,
                digest(split_part(min(o.shut), ':', 2)) AS limit_name,
                max(o.ordinality) FILTER (WHERE o.at IS NOT NULL AND o.shut IS NULL) AS served
            FROM unnest(seen) WITH ORDINALITY o GROUP BY o.lane
        ) visit
        CROSS JOIN LATERAL (SELECT ctid, * FROM lanes WHERE ctid = visit.lane OFFSET 0) l
        LEFT JOIN LATERAL (
            SELECT -priority AS rank, seq FROM jobs
            WHERE lane = gated_lane(l.gate_set, l.subqueue) AND NOT is_behind(id, jobs.gates)
            ORDER BY -priority, seq LIMIT 1
        ) first ON true
    ), dropped AS (
        DELETE FROM lanes l USING visited v WHERE l.ctid = v.at AND v.seq IS NULL
    ), kept AS (
        UPDATE lanes l SET
            rank = v.rank, head = v.seq, turn = coalesce(v.turn, l.turn),
            limit_name = CASE WHEN park THEN v.limit_name ELSE l.limit_name END,
            gate = CASE WHEN park THEN coalesce(v.shut, 0)
                WHEN v.served IS NULL THEN l.gate ELSE 0 END
        FROM visited v WHERE l.ctid = v.at AND v.seq IS NOT NULL
    ), spare AS (
        -- A lane may have been opened for room at a gate that it did not use up, so the next lanes
        -- on that gate open. Opening two for each reaches any amount of room in a few rounds.
        SELECT digest(key) AS gate, 2 * count(*) AS width
        FROM visited v, jsonb_array_elements_text(v.keys) key
        WHERE digest(key) <> ALL (passed) GROUP BY 1
    )
    SELECT
        passed || array_agg(mark)
            FILTER (WHERE CASE WHEN shut IS NULL THEN served IS NULL ELSE NOT park END),
        array_agg(gate_set) FILTER (WHERE served > 0), array_agg(turn) FILTER (WHERE served > 0),
        (SELECT array_agg(gate) FROM spare), (SELECT array_agg(width) FROM spare)
    INTO passed, gate_sets, turns, gates, widths FROM visited;

    UPDATE lanes l SET turn = served.turn
    FROM unnest(gate_sets, turns) served (gate_set, turn), LATERAL (
        SELECT ctid FROM lanes WHERE gate_set = served.gate_set AND turn < served.turn OFFSET 0
    ) other
    WHERE l.ctid = other.ctid;
    PERFORM reopen(gates, widths);
    RETURN passed;
END $$;
