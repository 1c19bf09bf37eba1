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

-- Jobs append rows to `count_changes` and `finishes`, so that they never wait for a counter. This
-- adds a bounded number of those rows to the totals, unless another transaction is doing so.
CREATE OR REPLACE FUNCTION fold() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF NOT pg_try_advisory_xact_lock(lock_named('totals')) THEN
        RETURN;
    END IF;
    WITH taken AS (
        DELETE FROM count_changes
        WHERE ctid = ANY (ARRAY(SELECT ctid FROM count_changes LIMIT 50000)) RETURNING *
    )
    INSERT INTO counts SELECT state, queue, name, sum(jobs) FROM (
        SELECT state, queue, name, jobs FROM taken
        UNION ALL
        SELECT previous_state, queue, name, -jobs FROM taken WHERE previous_state IS NOT NULL
    ) parts GROUP BY 1, 2, 3
    ON CONFLICT (state, queue, name) DO UPDATE SET jobs = counts.jobs + excluded.jobs;
    DELETE FROM counts WHERE jobs = 0;

    WITH taken AS (
        DELETE FROM finishes WHERE ctid = ANY (ARRAY(SELECT ctid FROM finishes LIMIT 50000))
        RETURNING *
    )
    INSERT INTO activity SELECT minute, state, sum(jobs), name FROM taken GROUP BY 1, 2, 4
    ON CONFLICT (minute, state, name) DO UPDATE SET jobs = activity.jobs + excluded.jobs;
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
        FROM (TABLE activity UNION ALL TABLE finishes) parts WHERE minute >= since
        GROUP BY minute, state ORDER BY minute, state
    ));
END $$;

CREATE OR REPLACE FUNCTION read_activity_by_name(since bigint) RETURNS json
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN to_json(ARRAY(
        SELECT json_build_array(name, state, sum(jobs))
        FROM (TABLE activity UNION ALL TABLE finishes) parts WHERE minute >= since AND name <> ''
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
