-- pgvec.search_batch and neighbors, with the overloads of pgvec.search.

CREATE OR REPLACE FUNCTION pgvec.search_batch(
    index text, queries anycompatible, k integer DEFAULT 10, filter text DEFAULT NULL, params text[] DEFAULT NULL,
    max_distance float8 DEFAULT NULL, recall float8 DEFAULT NULL, options jsonb DEFAULT NULL
) RETURNS TABLE (query_no integer, id bigint, distance float8) STABLE LANGUAGE sql AS $$
    SELECT pg_catalog.unnest(pgvec._integers(h.source_ids))::integer, pg_catalog.unnest(pgvec._integers(h.ids)),
        pg_catalog.unnest(pgvec._floats(h.distances))
    FROM pgvec._search_batch(index, pgvec._datum(queries), 'bigint',
        k, filter, params, max_distance, recall, options) h
$$;

CREATE OR REPLACE FUNCTION pgvec.search_batch(
    index text, queries anycompatible, key_type bigint, k integer DEFAULT 10, filter text DEFAULT NULL,
    params text[] DEFAULT NULL, max_distance float8 DEFAULT NULL, recall float8 DEFAULT NULL,
    options jsonb DEFAULT NULL
) RETURNS TABLE (query_no integer, id bigint, distance float8) STABLE LANGUAGE sql AS $$
    SELECT pg_catalog.unnest(pgvec._integers(h.source_ids))::integer, pg_catalog.unnest(pgvec._integers(h.ids)),
        pg_catalog.unnest(pgvec._floats(h.distances))
    FROM pgvec._search_batch(index, pgvec._datum(queries), CASE WHEN key_type IS NULL THEN 'bigint' END,
        k, filter, params, max_distance, recall, options) h
$$;

CREATE OR REPLACE FUNCTION pgvec.search_batch(
    index text, queries anycompatible, key_type uuid, k integer DEFAULT 10, filter text DEFAULT NULL,
    params text[] DEFAULT NULL, max_distance float8 DEFAULT NULL, recall float8 DEFAULT NULL,
    options jsonb DEFAULT NULL
) RETURNS TABLE (query_no integer, id uuid, distance float8) STABLE LANGUAGE sql AS $$
    SELECT pg_catalog.unnest(pgvec._integers(h.source_ids))::integer, pg_catalog.unnest(h.keys)::pg_catalog.uuid,
        pg_catalog.unnest(pgvec._floats(h.distances))
    FROM pgvec._search_batch(index, pgvec._datum(queries), CASE WHEN key_type IS NULL THEN 'uuid' END,
        k, filter, params, max_distance, recall, options) h
$$;

CREATE OR REPLACE FUNCTION pgvec.search_batch(
    index text, queries anycompatible, key_type text, k integer DEFAULT 10, filter text DEFAULT NULL,
    params text[] DEFAULT NULL, max_distance float8 DEFAULT NULL, recall float8 DEFAULT NULL,
    options jsonb DEFAULT NULL
) RETURNS TABLE (query_no integer, id text, distance float8) STABLE LANGUAGE sql AS $$
    SELECT pg_catalog.unnest(pgvec._integers(h.source_ids))::integer, pg_catalog.unnest(h.keys),
        pg_catalog.unnest(pgvec._floats(h.distances))
    FROM pgvec._search_batch(index, pgvec._datum(queries), CASE WHEN key_type IS NULL THEN 'text' END,
        k, filter, params, max_distance, recall, options) h
$$;

CREATE OR REPLACE FUNCTION pgvec.search_batch(
    index text, queries text, k integer DEFAULT 10, filter text DEFAULT NULL, params text[] DEFAULT NULL,
    max_distance float8 DEFAULT NULL, recall float8 DEFAULT NULL, options jsonb DEFAULT NULL
) RETURNS TABLE (query_no integer, id bigint, distance float8) STABLE LANGUAGE sql AS $$
    SELECT pg_catalog.unnest(pgvec._integers(h.source_ids))::integer, pg_catalog.unnest(pgvec._integers(h.ids)),
        pg_catalog.unnest(pgvec._floats(h.distances))
    FROM pgvec._search_batch(index, pgvec._datum(queries), 'bigint',
        k, filter, params, max_distance, recall, options) h
$$;

CREATE OR REPLACE FUNCTION pgvec.search_batch(
    index text, queries text, key_type bigint, k integer DEFAULT 10, filter text DEFAULT NULL,
    params text[] DEFAULT NULL, max_distance float8 DEFAULT NULL, recall float8 DEFAULT NULL,
    options jsonb DEFAULT NULL
) RETURNS TABLE (query_no integer, id bigint, distance float8) STABLE LANGUAGE sql AS $$
    SELECT pg_catalog.unnest(pgvec._integers(h.source_ids))::integer, pg_catalog.unnest(pgvec._integers(h.ids)),
        pg_catalog.unnest(pgvec._floats(h.distances))
    FROM pgvec._search_batch(index, pgvec._datum(queries), CASE WHEN key_type IS NULL THEN 'bigint' END,
        k, filter, params, max_distance, recall, options) h
$$;

CREATE OR REPLACE FUNCTION pgvec.search_batch(
    index text, queries text, key_type uuid, k integer DEFAULT 10, filter text DEFAULT NULL, params text[] DEFAULT NULL,
    max_distance float8 DEFAULT NULL, recall float8 DEFAULT NULL, options jsonb DEFAULT NULL
) RETURNS TABLE (query_no integer, id uuid, distance float8) STABLE LANGUAGE sql AS $$
    SELECT pg_catalog.unnest(pgvec._integers(h.source_ids))::integer, pg_catalog.unnest(h.keys)::pg_catalog.uuid,
        pg_catalog.unnest(pgvec._floats(h.distances))
    FROM pgvec._search_batch(index, pgvec._datum(queries), CASE WHEN key_type IS NULL THEN 'uuid' END,
        k, filter, params, max_distance, recall, options) h
$$;

CREATE OR REPLACE FUNCTION pgvec.search_batch(
    index text, queries text, key_type text, k integer DEFAULT 10, filter text DEFAULT NULL, params text[] DEFAULT NULL,
    max_distance float8 DEFAULT NULL, recall float8 DEFAULT NULL, options jsonb DEFAULT NULL
) RETURNS TABLE (query_no integer, id text, distance float8) STABLE LANGUAGE sql AS $$
    SELECT pg_catalog.unnest(pgvec._integers(h.source_ids))::integer, pg_catalog.unnest(h.keys),
        pg_catalog.unnest(pgvec._floats(h.distances))
    FROM pgvec._search_batch(index, pgvec._datum(queries), CASE WHEN key_type IS NULL THEN 'text' END,
        k, filter, params, max_distance, recall, options) h
$$;

-- The keys of some hits, as an array of the first argument's type.
CREATE OR REPLACE FUNCTION pgvec._keys_as(bigint, ids pgvec._packed, keys text[]) RETURNS bigint[] IMMUTABLE
RETURN pgvec._integers(ids);
CREATE OR REPLACE FUNCTION pgvec._keys_as(uuid, ids pgvec._packed, keys text[]) RETURNS uuid[] STABLE
RETURN keys::uuid[];
CREATE OR REPLACE FUNCTION pgvec._keys_as(text, ids pgvec._packed, keys text[]) RETURNS text[] IMMUTABLE
RETURN keys;

CREATE OR REPLACE FUNCTION pgvec._neighbor_rows(
    index text, key_type anyelement, asked text, k integer, filter text, params text[], max_distance float8,
    recall float8, options jsonb, source_filter text, same text[], unique_pairs boolean
) RETURNS TABLE (id anyelement, neighbor_id anyelement, distance float8, rank integer) STABLE LANGUAGE sql AS $$
    WITH pair (a, b, d, r) AS NOT MATERIALIZED (
        SELECT pg_catalog.unnest(pgvec._keys_as(key_type, h.source_ids, h.source_keys)),
            pg_catalog.unnest(pgvec._keys_as(key_type, h.ids, h.keys)),
            pg_catalog.unnest(pgvec._floats(h.distances)), pg_catalog.unnest(pgvec._integers(h.ranks))::integer
        FROM pgvec._neighbors(index, asked, k, filter, params, max_distance, recall, options, source_filter, same) h
    )
    SELECT * FROM pair WHERE unique_pairs IS NOT TRUE
    UNION ALL (
        SELECT DISTINCT ON (least(a, b), greatest(a, b))
            CASE WHEN source_filter IS NULL THEN least(a, b) ELSE a END,
            CASE WHEN source_filter IS NULL THEN greatest(a, b) ELSE b END, d, r
        FROM pair WHERE unique_pairs ORDER BY least(a, b), greatest(a, b), r, a
    )
$$;

CREATE OR REPLACE FUNCTION pgvec.neighbors(
    index text, k integer DEFAULT 10, filter text DEFAULT NULL, params text[] DEFAULT NULL,
    max_distance float8 DEFAULT NULL, recall float8 DEFAULT NULL, options jsonb DEFAULT NULL,
    source_filter text DEFAULT NULL, same text[] DEFAULT NULL, unique_pairs boolean DEFAULT false
) RETURNS TABLE (id bigint, neighbor_id bigint, distance float8, rank integer) STABLE LANGUAGE sql AS $$
    SELECT * FROM pgvec._neighbor_rows(index, NULL::bigint, 'bigint',
        k, filter, params, max_distance, recall, options, source_filter, same, unique_pairs)
$$;

CREATE OR REPLACE FUNCTION pgvec.neighbors(
    index text, key_type bigint, k integer DEFAULT 10, filter text DEFAULT NULL, params text[] DEFAULT NULL,
    max_distance float8 DEFAULT NULL, recall float8 DEFAULT NULL, options jsonb DEFAULT NULL,
    source_filter text DEFAULT NULL, same text[] DEFAULT NULL, unique_pairs boolean DEFAULT false
) RETURNS TABLE (id bigint, neighbor_id bigint, distance float8, rank integer) STABLE LANGUAGE sql AS $$
    SELECT * FROM pgvec._neighbor_rows(index, key_type, CASE WHEN key_type IS NULL THEN 'bigint' END,
        k, filter, params, max_distance, recall, options, source_filter, same, unique_pairs)
$$;

CREATE OR REPLACE FUNCTION pgvec.neighbors(
    index text, key_type uuid, k integer DEFAULT 10, filter text DEFAULT NULL, params text[] DEFAULT NULL,
    max_distance float8 DEFAULT NULL, recall float8 DEFAULT NULL, options jsonb DEFAULT NULL,
    source_filter text DEFAULT NULL, same text[] DEFAULT NULL, unique_pairs boolean DEFAULT false
) RETURNS TABLE (id uuid, neighbor_id uuid, distance float8, rank integer) STABLE LANGUAGE sql AS $$
    SELECT * FROM pgvec._neighbor_rows(index, key_type, CASE WHEN key_type IS NULL THEN 'uuid' END,
        k, filter, params, max_distance, recall, options, source_filter, same, unique_pairs)
$$;

CREATE OR REPLACE FUNCTION pgvec.neighbors(
    index text, key_type text, k integer DEFAULT 10, filter text DEFAULT NULL, params text[] DEFAULT NULL,
    max_distance float8 DEFAULT NULL, recall float8 DEFAULT NULL, options jsonb DEFAULT NULL,
    source_filter text DEFAULT NULL, same text[] DEFAULT NULL, unique_pairs boolean DEFAULT false
) RETURNS TABLE (id text, neighbor_id text, distance float8, rank integer) STABLE LANGUAGE sql AS $$
    SELECT * FROM pgvec._neighbor_rows(index, key_type, CASE WHEN key_type IS NULL THEN 'text' END,
        k, filter, params, max_distance, recall, options, source_filter, same, unique_pairs)
$$;
