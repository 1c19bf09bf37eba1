-- name: join_lanes
-- A new lane takes the last turn, unless its gate set already has a turn. A parked lane is opened
-- only if the job is, or becomes, its first: a job further back changes nothing.
-- item: lane queue name reserved_for priority head
INSERT INTO [lanes]
SELECT value->>{item.lane}, value->>{item.queue}, value->>{item.name},
    value->>{item.reserved_for}, '', value->>{item.priority},
    coalesce((SELECT turn FROM [lanes] WHERE lane = value->>{item.lane}),
        (SELECT turn + 1 FROM [meta])),
    value->>{item.head}
FROM jsonb_each(?) WHERE true
ON CONFLICT DO UPDATE SET gate = '', priority = excluded.priority, head = excluded.head
WHERE (-excluded.priority, excluded.head) <= (-priority, head);
UPDATE [meta] SET turn = turn + 1

-- name: open_lanes
-- The first open lanes of these subqueues, with the fields of `Lane` in order. SQLite leaves each
-- subqueue at the first lane that is not among the best so far.
-- item: queue name reserved_for
SELECT json_group_array(json_array(lane, queue, name, reserved_for, priority, turn, head)) FROM (
    SELECT l.* FROM jsonb_each(:subqueues) CROSS JOIN [lanes] l
    WHERE gate = '' AND queue = value->>{item.queue} AND name = value->>{item.name}
        AND reserved_for = value->>{item.reserved_for}
    ORDER BY priority DESC, turn, head LIMIT :most
)

-- name: lanes_of_run
-- Every lane, open or not, that holds a job of one run. The recursion seeks from one lane to the
-- next in the index, so it does not read every job.
-- item: queue name reserved_for
WITH RECURSIVE found (in_lane, in_queue, of_name, reserver) AS (
    SELECT value->>{item.reserved_for}, value->>{item.queue}, value->>{item.name},
        value->>{item.reserved_for}
    FROM jsonb_each(:subqueues)
    UNION ALL
    SELECT (
        SELECT min(lane) FROM {ready} AND queue = in_queue AND name = of_name AND lane > in_lane
    ), in_queue, of_name, reserver FROM found WHERE in_lane IS NOT NULL
)
SELECT json_group_array(json_array(lane, queue, name, reserved_for, priority, turn, head))
FROM found CROSS JOIN [lanes] ON lane = substr(in_lane, length(reserver) + 1)
    AND queue = in_queue AND name = of_name AND reserved_for = reserver

-- name: lane_heads
-- item: lane queue name reserved_for
SELECT json_group_array(json((
    SELECT json_group_array({head}) FROM (
        SELECT priority, seq, queue, name, reserved_for, deadline, gates FROM {ready}
            AND lane = (l.value->>{item.reserved_for}) || (l.value->>{item.lane})
            AND queue = l.value->>{item.queue} AND name = l.value->>{item.name}
            AND (:taken IS NULL OR seq NOT IN (SELECT value FROM jsonb_each(:taken)))
            AND NOT {is_behind}
        ORDER BY priority DESC, seq LIMIT :most
    )
))) FROM jsonb_each(:lanes) l

-- name: limited_events
-- The fields of `StoredEvent`, in order, for each seq and the key of the gate that holds it up.
SELECT json_group_array(json_array('limited', kind, job.id, name, attempts, job.root, value, NULL))
FROM jsonb_each(?) parked CROSS JOIN [jobs] job ON seq = parked.key

-- name: last_turn
SELECT turn FROM [meta]

-- name: save_turns
UPDATE [lanes] SET turn = turns.value FROM jsonb_each(?) turns
WHERE lane = turns.key AND turn <> turns.value;
UPDATE [meta] SET turn = ?

-- name: save_lanes
WITH item (lane, queue, name, reserved_for, gate, priority, turn, head) AS ({items})
UPDATE [lanes] AS l
SET gate = item.gate, priority = item.priority, turn = item.turn, head = item.head
FROM item WHERE {is_item}

-- name: is_item
l.lane = item.lane AND l.queue = item.queue AND l.name = item.name
    AND l.reserved_for = item.reserved_for

-- name: unpark_lanes
WITH item (lane, queue, name, reserved_for) AS ({items})
UPDATE [lanes] AS l SET gate = '' FROM item WHERE {is_item}

-- name: drop_lanes
WITH item AS ({items})
DELETE FROM [lanes] WHERE (lane, queue, name, reserved_for) IN (SELECT * FROM item)

-- name: first_waiting
-- For each of the gates ?1, the first lane of every subqueue that waits on it. The recursion seeks
-- from one subqueue to the next. With `>`, or without the plus signs, SQLite would step over every
-- lane between them.
RECURSIVE first AS (
    SELECT l.* FROM jsonb_each(?1) CROSS JOIN [lanes] l ON (lane, queue, name, reserved_for) = (
        SELECT lane, queue, name, reserved_for FROM [lanes] WHERE gate = value {first_in_order}
    )
    UNION ALL
    SELECT l.* FROM first CROSS JOIN [lanes] l ON (l.lane, l.queue, l.name, l.reserved_for) = (
        SELECT lane, queue, name, reserved_for FROM [lanes] WHERE gate = first.gate
            AND (queue, name, reserved_for)
                >= (+first.queue, +first.name, first.reserved_for || char(1))
        {first_in_order}
    )
)

-- name: first_in_order
ORDER BY queue, name, reserved_for, priority DESC, turn, head LIMIT 1

-- name: reopen_lanes
-- For each of these gates, opens the first lanes of every subqueue that waits on it.
WITH {first_waiting}
UPDATE [lanes] SET gate = '' WHERE (lane, queue, name, reserved_for) IN (
    SELECT value, queue, name, reserved_for FROM first CROSS JOIN jsonb_each((
        SELECT jsonb_group_array(lane) FROM (
            SELECT lane FROM [lanes]
            WHERE gate = first.gate AND queue = first.queue AND name = first.name
                AND reserved_for = first.reserved_for
            ORDER BY priority DESC, turn, head LIMIT ?2
        )
    ))
)
