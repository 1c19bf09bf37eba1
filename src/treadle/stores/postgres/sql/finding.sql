-- Pages of jobs in order of arrival, and searches in them. `query` has the fields of `Query`.

-- Where the first `most` jobs are, merged from the first jobs of each group that matches.
CREATE OR REPLACE FUNCTION page_of(query jsonb, most bigint, stop bigint) RETURNS tid[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    states text[] := texts(query->'states');
    matching bigint[] := matching_groups(
        states, texts(query->'names'), texts(query->'queues'), (query->'top_level')::bool
    );
    oldest_first bool := query->'oldest_first';
    start bigint := query->>'cursor';
    low bigint := coalesce(CASE WHEN oldest_first THEN start ELSE stop - 1 END, 0);
    high bigint :=
        coalesce(CASE WHEN oldest_first THEN stop + 1 ELSE start END, 9223372036854775807);
BEGIN
    RETURN ARRAY(SELECT ctid FROM (
        SELECT j.* FROM unnest(matching) wanted, LATERAL (
            (SELECT ctid, seq FROM jobs j
            WHERE oldest_first AND is_in_group(j, wanted) AND seq > low AND seq < high
            ORDER BY seq LIMIT most)
            UNION ALL
            (SELECT ctid, seq FROM jobs j
            WHERE NOT oldest_first AND is_in_group(j, wanted) AND seq > low AND seq < high
            ORDER BY seq DESC LIMIT most)
        ) j
        UNION ALL
        SELECT ctid, seq FROM jobs
        WHERE (states IS NULL OR 'running' = ANY (states)) AND claimed AND seq > low AND seq < high
            AND (state = 'running' AND group_of(state, queue, name, parent IS NULL)
                = ANY (matching)) IS TRUE
    ) found ORDER BY CASE WHEN oldest_first THEN seq ELSE -seq END LIMIT most);
END $$;

-- The reply has what `read_records` gives, and the next cursor.
CREATE OR REPLACE FUNCTION find(query jsonb, largest bigint) RETURNS json
LANGUAGE plpgsql STABLE AS $$
DECLARE
    most bigint := query->>'limit';
    page tid[] := page_of(query, most + 1, NULL);
BEGIN
    RETURN json_build_array(
        read_records(ARRAY(
            SELECT (SELECT id FROM jobs WHERE ctid = at) FROM unnest(page[:most]) at
        ), largest),
        (SELECT seq::text FROM jobs WHERE ctid = page[most] AND cardinality(page) > most)
    );
END $$;

-- `scan` has the fields of `Scan`, and the reply those of `Scanned`.
CREATE OR REPLACE FUNCTION scan_page(query jsonb, scan jsonb) RETURNS json
LANGUAGE plpgsql STABLE AS $$
DECLARE
    most bigint := query->>'limit';
    page tid[] := page_of(query, most, (scan->>'stop')::bigint);
    in_reason bool := scan->'fields' ? 'reason';
    in_gates bool := scan->'fields' ? 'gates';
    in_payload bool := scan->'fields' ? 'payload';
    in_plan bool := scan->'fields' ? 'plan';
    in_options bool := scan->'fields' ? 'options';
    in_error bool := scan->'fields' ? 'error';
    since bigint := scan->>'since';
    until bigint := scan->>'until';
    clue jsonb;
    patterns text[];
    reached bigint;
BEGIN
    SELECT least(most, count(*) FILTER (WHERE bytes < {SCAN_BYTES}) + 1) INTO most FROM (
        SELECT sum(size) OVER (ROWS UNBOUNDED PRECEDING) AS bytes FROM unnest(page) at, LATERAL (
            SELECT coalesce(octet_length(payload), 0) * in_payload::int
                + coalesce(octet_length(plan), 0) * in_plan::int
                + coalesce(octet_length(options), 0) * in_options::int
                + coalesce(octet_length(error), 0) * in_error::int AS size
            FROM jobs WHERE ctid = at OFFSET 0
        ) j
    ) so_far;
    reached := (SELECT seq FROM jobs WHERE ctid = page[most]);
    page := page[:most];

    FOR clue IN SELECT jsonb_array_elements(scan->'clues') LOOP
        patterns := ARRAY(
            SELECT '%' || regexp_replace(text, E'[\\\\%_]', E'\\\\\\&', 'g') || '%'
            FROM jsonb_array_elements_text(clue) text
        );
        page := ARRAY(SELECT at FROM unnest(page) at, LATERAL (
            SELECT FROM jobs WHERE ctid = at AND lower(concat_ws(
                ' ', CASE WHEN in_reason THEN reason END, CASE WHEN in_gates THEN gates END,
                CASE WHEN in_payload THEN payload END, CASE WHEN in_plan THEN plan END,
                CASE WHEN in_options THEN options END, CASE WHEN in_error THEN error END
            ) COLLATE "C") LIKE ANY (patterns) OFFSET 0
        ) j);
    END LOOP;

    RETURN json_build_array(ARRAY(SELECT candidate FROM unnest(page) at, LATERAL (
        SELECT json_build_array(
            seq, id, name, kind, state, phase, reason, finished_at,
            CASE WHEN in_gates THEN keys_of(gates) END,
            CASE WHEN in_payload THEN payload END, CASE WHEN in_plan THEN plan END,
            CASE WHEN in_options THEN options END, CASE WHEN in_error THEN error END
        ) AS candidate FROM jobs
        WHERE ctid = at AND (since IS NULL OR enqueued_at >= since)
            AND (until IS NULL OR enqueued_at < until) OFFSET 0
    ) j), reached);
END $$;
