-- pgvec.search, search_rows and explain.
--
-- PL/Python takes no polymorphic types, so each way to call a search is an overload, which the planner inlines.
-- A query comes as any type, and as text so that a bare literal has one. Keys come as bigint, or as the type of a NULL
-- that is passed as `key_type`.

CREATE OR REPLACE FUNCTION pgvec.search(
    index text, query anycompatible, k integer DEFAULT 10, filter text DEFAULT NULL, params text[] DEFAULT NULL,
    max_distance float8 DEFAULT NULL, after_distance float8 DEFAULT NULL, after_id bigint DEFAULT NULL,
    recall float8 DEFAULT NULL, options jsonb DEFAULT NULL
) RETURNS TABLE (id bigint, distance float8) STABLE ROWS 10 LANGUAGE sql AS $$
    SELECT pg_catalog.unnest(pgvec._integers((h).ids)), pg_catalog.unnest(pgvec._floats((h).distances))
    FROM (SELECT pgvec._search(index, pgvec._datum(query), 'bigint',
        k, filter, params, max_distance, after_distance, after_id::pg_catalog.text, recall, options) h OFFSET 0) s
$$;

CREATE OR REPLACE FUNCTION pgvec.search(
    index text, query anycompatible, key_type bigint, k integer DEFAULT 10, filter text DEFAULT NULL,
    params text[] DEFAULT NULL, max_distance float8 DEFAULT NULL, after_distance float8 DEFAULT NULL,
    after_id bigint DEFAULT NULL, recall float8 DEFAULT NULL, options jsonb DEFAULT NULL
) RETURNS TABLE (id bigint, distance float8) STABLE ROWS 10 LANGUAGE sql AS $$
    SELECT pg_catalog.unnest(pgvec._integers((h).ids)), pg_catalog.unnest(pgvec._floats((h).distances))
    FROM (SELECT pgvec._search(index, pgvec._datum(query), CASE WHEN key_type IS NULL THEN 'bigint' END,
        k, filter, params, max_distance, after_distance, after_id::pg_catalog.text, recall, options) h OFFSET 0) s
$$;

CREATE OR REPLACE FUNCTION pgvec.search(
    index text, query anycompatible, key_type uuid, k integer DEFAULT 10, filter text DEFAULT NULL,
    params text[] DEFAULT NULL, max_distance float8 DEFAULT NULL, after_distance float8 DEFAULT NULL,
    after_id uuid DEFAULT NULL, recall float8 DEFAULT NULL, options jsonb DEFAULT NULL
) RETURNS TABLE (id uuid, distance float8) STABLE ROWS 10 LANGUAGE sql AS $$
    SELECT pg_catalog.unnest((h).keys)::pg_catalog.uuid, pg_catalog.unnest(pgvec._floats((h).distances))
    FROM (SELECT pgvec._search(index, pgvec._datum(query), CASE WHEN key_type IS NULL THEN 'uuid' END,
        k, filter, params, max_distance, after_distance, after_id::pg_catalog.text, recall, options) h OFFSET 0) s
$$;

CREATE OR REPLACE FUNCTION pgvec.search(
    index text, query anycompatible, key_type text, k integer DEFAULT 10, filter text DEFAULT NULL,
    params text[] DEFAULT NULL, max_distance float8 DEFAULT NULL, after_distance float8 DEFAULT NULL,
    after_id text DEFAULT NULL, recall float8 DEFAULT NULL, options jsonb DEFAULT NULL
) RETURNS TABLE (id text, distance float8) STABLE ROWS 10 LANGUAGE sql AS $$
    SELECT pg_catalog.unnest((h).keys), pg_catalog.unnest(pgvec._floats((h).distances))
    FROM (SELECT pgvec._search(index, pgvec._datum(query), CASE WHEN key_type IS NULL THEN 'text' END,
        k, filter, params, max_distance, after_distance, after_id::pg_catalog.text, recall, options) h OFFSET 0) s
$$;

CREATE OR REPLACE FUNCTION pgvec.search(
    index text, query text, k integer DEFAULT 10, filter text DEFAULT NULL, params text[] DEFAULT NULL,
    max_distance float8 DEFAULT NULL, after_distance float8 DEFAULT NULL, after_id bigint DEFAULT NULL,
    recall float8 DEFAULT NULL, options jsonb DEFAULT NULL
) RETURNS TABLE (id bigint, distance float8) STABLE ROWS 10 LANGUAGE sql AS $$
    SELECT pg_catalog.unnest(pgvec._integers((h).ids)), pg_catalog.unnest(pgvec._floats((h).distances))
    FROM (SELECT pgvec._search(index, pgvec._datum(query), 'bigint',
        k, filter, params, max_distance, after_distance, after_id::pg_catalog.text, recall, options) h OFFSET 0) s
$$;

CREATE OR REPLACE FUNCTION pgvec.search(
    index text, query text, key_type bigint, k integer DEFAULT 10, filter text DEFAULT NULL, params text[] DEFAULT NULL,
    max_distance float8 DEFAULT NULL, after_distance float8 DEFAULT NULL, after_id bigint DEFAULT NULL,
    recall float8 DEFAULT NULL, options jsonb DEFAULT NULL
) RETURNS TABLE (id bigint, distance float8) STABLE ROWS 10 LANGUAGE sql AS $$
    SELECT pg_catalog.unnest(pgvec._integers((h).ids)), pg_catalog.unnest(pgvec._floats((h).distances))
    FROM (SELECT pgvec._search(index, pgvec._datum(query), CASE WHEN key_type IS NULL THEN 'bigint' END,
        k, filter, params, max_distance, after_distance, after_id::pg_catalog.text, recall, options) h OFFSET 0) s
$$;

CREATE OR REPLACE FUNCTION pgvec.search(
    index text, query text, key_type uuid, k integer DEFAULT 10, filter text DEFAULT NULL, params text[] DEFAULT NULL,
    max_distance float8 DEFAULT NULL, after_distance float8 DEFAULT NULL, after_id uuid DEFAULT NULL,
    recall float8 DEFAULT NULL, options jsonb DEFAULT NULL
) RETURNS TABLE (id uuid, distance float8) STABLE ROWS 10 LANGUAGE sql AS $$
    SELECT pg_catalog.unnest((h).keys)::pg_catalog.uuid, pg_catalog.unnest(pgvec._floats((h).distances))
    FROM (SELECT pgvec._search(index, pgvec._datum(query), CASE WHEN key_type IS NULL THEN 'uuid' END,
        k, filter, params, max_distance, after_distance, after_id::pg_catalog.text, recall, options) h OFFSET 0) s
$$;

CREATE OR REPLACE FUNCTION pgvec.search(
    index text, query text, key_type text, k integer DEFAULT 10, filter text DEFAULT NULL, params text[] DEFAULT NULL,
    max_distance float8 DEFAULT NULL, after_distance float8 DEFAULT NULL, after_id text DEFAULT NULL,
    recall float8 DEFAULT NULL, options jsonb DEFAULT NULL
) RETURNS TABLE (id text, distance float8) STABLE ROWS 10 LANGUAGE sql AS $$
    SELECT pg_catalog.unnest((h).keys), pg_catalog.unnest(pgvec._floats((h).distances))
    FROM (SELECT pgvec._search(index, pgvec._datum(query), CASE WHEN key_type IS NULL THEN 'text' END,
        k, filter, params, max_distance, after_distance, after_id::pg_catalog.text, recall, options) h OFFSET 0) s
$$;

CREATE OR REPLACE FUNCTION pgvec.search_rows(
    row_type anyelement, index text, query anycompatible, k integer DEFAULT 10, filter text DEFAULT NULL,
    params text[] DEFAULT NULL, max_distance float8 DEFAULT NULL, after_distance float8 DEFAULT NULL,
    after_id text DEFAULT NULL, recall float8 DEFAULT NULL, options jsonb DEFAULT NULL
) RETURNS TABLE (item anyelement, distance float8) STABLE ROWS 10 LANGUAGE plpgsql AS $$
DECLARE
    statement constant pg_catalog.text := pgvec._row_statement(index, pg_catalog.pg_typeof(row_type));
    h constant pgvec._hits := pgvec._search(index, pgvec._datum(query), 'any', k, filter, params, max_distance,
        after_distance, after_id, recall, options);
BEGIN
    RETURN QUERY EXECUTE statement USING pgvec._integers(h.ids), h.keys, pgvec._floats(h.distances);
END
$$;

CREATE OR REPLACE FUNCTION pgvec.search_rows(
    row_type anyelement, index text, query text, k integer DEFAULT 10, filter text DEFAULT NULL,
    params text[] DEFAULT NULL, max_distance float8 DEFAULT NULL, after_distance float8 DEFAULT NULL,
    after_id text DEFAULT NULL, recall float8 DEFAULT NULL, options jsonb DEFAULT NULL
) RETURNS TABLE (item anyelement, distance float8) STABLE ROWS 10 LANGUAGE plpgsql AS $$
DECLARE
    statement constant pg_catalog.text := pgvec._row_statement(index, pg_catalog.pg_typeof(row_type));
    h constant pgvec._hits := pgvec._search(index, pgvec._datum(query), 'any', k, filter, params, max_distance,
        after_distance, after_id, recall, options);
BEGIN
    RETURN QUERY EXECUTE statement USING pgvec._integers(h.ids), h.keys, pgvec._floats(h.distances);
END
$$;

CREATE OR REPLACE FUNCTION pgvec.explain(
    index text, query anycompatible, k integer DEFAULT 10, filter text DEFAULT NULL, params text[] DEFAULT NULL,
    max_distance float8 DEFAULT NULL, after_distance float8 DEFAULT NULL, after_id text DEFAULT NULL,
    recall float8 DEFAULT NULL, options jsonb DEFAULT NULL
) RETURNS jsonb STABLE LANGUAGE sql AS $$
    SELECT pgvec._explain(index, pgvec._datum(query), k, filter, params, max_distance, after_distance, after_id,
        recall, options)
$$;

CREATE OR REPLACE FUNCTION pgvec.explain(
    index text, query text, k integer DEFAULT 10, filter text DEFAULT NULL, params text[] DEFAULT NULL,
    max_distance float8 DEFAULT NULL, after_distance float8 DEFAULT NULL, after_id text DEFAULT NULL,
    recall float8 DEFAULT NULL, options jsonb DEFAULT NULL
) RETURNS jsonb STABLE LANGUAGE sql AS $$
    SELECT coalesce(
        pgvec._explain_text(index, query, k, filter, params,
            pg_catalog.num_nonnulls(max_distance, after_distance, after_id, recall, options)::boolean),
        pgvec._explain(index, pgvec._datum(query), k, filter, params, max_distance, after_distance, after_id,
            recall, options)
    )
$$;
