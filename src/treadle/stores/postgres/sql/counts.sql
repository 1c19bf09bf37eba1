-- How many jobs are in each state, and how many finished in each minute.
--
-- A statement that inserts jobs or changes their state must add to `count_changes`. It learns the
-- old state by setting `previous_state`, as RETURNING gives only new values. Triggers could do
-- this, but would copy every row twice.

CREATE OR REPLACE FUNCTION count_deletes() RETURNS trigger
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    INSERT INTO count_changes SELECT state, queue, name, -count(*) FROM old_rows GROUP BY 1, 2, 3;
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER count_deletes AFTER DELETE ON jobs
REFERENCING OLD TABLE AS old_rows EXECUTE FUNCTION count_deletes();

CREATE OR REPLACE VIEW present_counts AS
SELECT state, queue, name, sum(jobs)::bigint AS jobs
FROM (
    TABLE counts
    UNION ALL
    SELECT state, queue, name, jobs FROM count_changes
    UNION ALL
    SELECT previous_state, queue, name, -jobs FROM count_changes WHERE previous_state IS NOT NULL
) parts
GROUP BY state, queue, name HAVING sum(jobs) > 0;

CREATE OR REPLACE VIEW present_activity AS
TABLE activity
UNION ALL
SELECT minute, state, jobs, name FROM count_changes WHERE minute IS NOT NULL;

CREATE OR REPLACE FUNCTION minute_of(now bigint) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT now - now % {MINUTE}
$$;

-- Jobs append rows to `count_changes`, so that they never wait for a counter. This adds a bounded
-- number of those rows to the totals, unless another transaction is doing so.
CREATE OR REPLACE FUNCTION fold() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF NOT pg_try_advisory_xact_lock(lock_named('totals')) THEN
        RETURN;
    END IF;
    WITH taken AS (
        DELETE FROM count_changes
        WHERE ctid = ANY (ARRAY(SELECT ctid FROM count_changes LIMIT 50000)) RETURNING *
    ), summed AS (
        SELECT state, queue, name, sum(jobs)::bigint AS jobs, previous_state, minute FROM taken
        GROUP BY 1, 2, 3, 5, 6
    ), timed AS (
        INSERT INTO activity SELECT minute, state, sum(jobs), name FROM summed
        WHERE minute IS NOT NULL GROUP BY 1, 2, 4
        ON CONFLICT (minute, state, name) DO UPDATE SET jobs = activity.jobs + excluded.jobs
    )
    INSERT INTO counts SELECT state, queue, name, sum(jobs) FROM (
        SELECT state, queue, name, jobs FROM summed
        UNION ALL
        SELECT previous_state, queue, name, -jobs FROM summed WHERE previous_state IS NOT NULL
    ) parts GROUP BY 1, 2, 3 HAVING sum(jobs) <> 0
    ON CONFLICT (state, queue, name) DO UPDATE SET jobs = counts.jobs + excluded.jobs;
    DELETE FROM counts WHERE jobs = 0;
END $$;

CREATE OR REPLACE FUNCTION read_counts() RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    -- Callers' transactions never fold, and they may be the only writers.
    PERFORM fold() WHERE may_write() AND EXISTS (SELECT FROM count_changes OFFSET 10000);
    RETURN to_json(ARRAY(
        SELECT json_build_array(queue, name, state, jobs) FROM present_counts
        ORDER BY state COLLATE "C", queue COLLATE "C", name COLLATE "C"
    ));
END $$;

CREATE OR REPLACE FUNCTION read_activity(since bigint) RETURNS json LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN to_json(ARRAY(
        SELECT json_build_array(minute, state, sum(jobs))
        FROM present_activity WHERE minute >= since
        GROUP BY minute, state ORDER BY minute, state
    ));
END $$;

CREATE OR REPLACE FUNCTION read_activity_by_name(since bigint) RETURNS json
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN to_json(ARRAY(
        SELECT json_build_array(name, state, sum(jobs))
        FROM present_activity WHERE minute >= since AND name <> ''
        GROUP BY name, state ORDER BY name COLLATE "C", state
    ));
END $$;

CREATE OR REPLACE FUNCTION is_in_group(job jobs, wanted bigint) RETURNS bool
LANGUAGE sql IMMUTABLE AS $$
    SELECT group_of(job.state, job.queue, job.name, job.parent IS NULL) = wanted
        AND nullif(job.state, 'running') IS NOT NULL
$$;

-- The numbers of the groups that match a filter, by which the index `jobs_listed` finds their jobs.
-- A null filter matches anything.
CREATE OR REPLACE FUNCTION matching_groups(
    states text[], names text[], queues text[], top_level bool
) RETURNS bigint[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        SELECT group_of(state, queue, name, top) FROM present_counts, unnest('{t,f}'::bool[]) top
        WHERE (states IS NULL OR state = ANY (states)) AND (names IS NULL OR name = ANY (names))
            AND (queues IS NULL OR queue = ANY (queues)) AND (top OR NOT top_level)
    );
END $$;
