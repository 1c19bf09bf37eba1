-- What jobs emit.

-- The caller holds the lock of the job's root, or of its row if it is top-level. So the rows of one
-- list are committed in the order of their positions, and a reader's cursor misses none.
CREATE OR REPLACE FUNCTION append_output(job_id text, new_body text, new_size int) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    grown text;
BEGIN
    WITH emitter AS (
        UPDATE jobs SET output_size = new_size WHERE id = job_id AND output_size < new_size
        RETURNING coalesce(root, id) AS top, step
    )
    INSERT INTO output SELECT 1 + coalesce(
        (SELECT position FROM output WHERE root = top ORDER BY position DESC LIMIT 1), 0
    ), top, job_id, step, new_body FROM emitter RETURNING root INTO grown;
    PERFORM tell_waiters(ARRAY[grown || {OUTPUT_MARK}]);
END $$;

CREATE OR REPLACE FUNCTION read_output(top text, step_id text, after bigint, most bigint, last bool)
RETURNS json LANGUAGE plpgsql STABLE AS $$
DECLARE
    r output;
    page json[] := '{}';
    bytes bigint := 0;
BEGIN
    FOR r IN
        -- Only one of the four branches runs, and it reads one index in order.
        WITH whole AS NOT MATERIALIZED (
            SELECT * FROM output WHERE step_id IS NULL AND root = top AND position > after
        ), of_step AS NOT MATERIALIZED (
            SELECT * FROM output
            WHERE step_id IS NOT NULL AND job = step_id AND step IS NOT NULL AND position > after
        )
        (SELECT * FROM whole WHERE NOT last ORDER BY position LIMIT most)
        UNION ALL (SELECT * FROM whole WHERE last ORDER BY position DESC LIMIT most)
        UNION ALL (SELECT * FROM of_step WHERE NOT last ORDER BY position LIMIT most)
        UNION ALL (SELECT * FROM of_step WHERE last ORDER BY position DESC LIMIT most)
    LOOP
        page := array_append(page, json_build_array(r.position, r.job, r.step, r.body));
        bytes := bytes + octet_length(r.body);
        EXIT WHEN bytes > {PAGE_BYTES};
    END LOOP;
    RETURN to_json(page);
END $$;
