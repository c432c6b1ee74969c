-- pgvec.search_text and search_hybrid, with the overloads of pgvec.search.

CREATE OR REPLACE FUNCTION pgvec.search_text(
    index text, "text" text, k integer DEFAULT 10, filter text DEFAULT NULL, params text[] DEFAULT NULL
) RETURNS TABLE (id bigint, score float8) STABLE ROWS 10 LANGUAGE sql AS $$
    SELECT pg_catalog.unnest(pgvec._integers((h).ids)),
        OPERATOR(pg_catalog.-) pg_catalog.unnest(pgvec._floats((h).distances))
    FROM (SELECT pgvec._search_text(index, "text", 'bigint',
        k, filter, params) h OFFSET 0) s
$$;

CREATE OR REPLACE FUNCTION pgvec.search_text(
    index text, "text" text, key_type bigint, k integer DEFAULT 10, filter text DEFAULT NULL,
    params text[] DEFAULT NULL
) RETURNS TABLE (id bigint, score float8) STABLE ROWS 10 LANGUAGE sql AS $$
    SELECT pg_catalog.unnest(pgvec._integers((h).ids)),
        OPERATOR(pg_catalog.-) pg_catalog.unnest(pgvec._floats((h).distances))
    FROM (SELECT pgvec._search_text(index, "text", CASE WHEN key_type IS NULL THEN 'bigint' END,
        k, filter, params) h OFFSET 0) s
$$;

CREATE OR REPLACE FUNCTION pgvec.search_text(
    index text, "text" text, key_type uuid, k integer DEFAULT 10, filter text DEFAULT NULL, params text[] DEFAULT NULL
) RETURNS TABLE (id uuid, score float8) STABLE ROWS 10 LANGUAGE sql AS $$
    SELECT pg_catalog.unnest((h).keys)::pg_catalog.uuid,
        OPERATOR(pg_catalog.-) pg_catalog.unnest(pgvec._floats((h).distances))
    FROM (SELECT pgvec._search_text(index, "text", CASE WHEN key_type IS NULL THEN 'uuid' END,
        k, filter, params) h OFFSET 0) s
$$;

CREATE OR REPLACE FUNCTION pgvec.search_text(
    index text, "text" text, key_type text, k integer DEFAULT 10, filter text DEFAULT NULL, params text[] DEFAULT NULL
) RETURNS TABLE (id text, score float8) STABLE ROWS 10 LANGUAGE sql AS $$
    SELECT pg_catalog.unnest((h).keys),
        OPERATOR(pg_catalog.-) pg_catalog.unnest(pgvec._floats((h).distances))
    FROM (SELECT pgvec._search_text(index, "text", CASE WHEN key_type IS NULL THEN 'text' END,
        k, filter, params) h OFFSET 0) s
$$;

CREATE OR REPLACE FUNCTION pgvec.search_hybrid(
    index text, query anycompatible, text_index text, "text" text, k integer DEFAULT 10, filter text DEFAULT NULL,
    params text[] DEFAULT NULL, weight float8 DEFAULT 0.5, max_distance float8 DEFAULT NULL,
    after_score float8 DEFAULT NULL, after_id bigint DEFAULT NULL, recall float8 DEFAULT NULL
) RETURNS TABLE (id bigint, score float8, vector_rank integer, text_rank integer, distance float8, text_score float8)
STABLE ROWS 10 LANGUAGE sql AS $$
    SELECT pg_catalog.unnest(pgvec._integers(h.ids)), pg_catalog.unnest(pgvec._floats(h.scores)),
        pg_catalog.unnest(h.vector_ranks), pg_catalog.unnest(h.text_ranks),
        pg_catalog.unnest(h.distances), pg_catalog.unnest(h.text_scores)
    FROM pgvec._search_hybrid(index, pgvec._datum(query), text_index, "text",
        'bigint', k, filter, params, weight, max_distance, after_score,
        after_id::pg_catalog.text, recall) h
$$;

CREATE OR REPLACE FUNCTION pgvec.search_hybrid(
    index text, query anycompatible, text_index text, "text" text, key_type bigint, k integer DEFAULT 10,
    filter text DEFAULT NULL, params text[] DEFAULT NULL, weight float8 DEFAULT 0.5, max_distance float8 DEFAULT NULL,
    after_score float8 DEFAULT NULL, after_id bigint DEFAULT NULL, recall float8 DEFAULT NULL
) RETURNS TABLE (id bigint, score float8, vector_rank integer, text_rank integer, distance float8, text_score float8)
STABLE ROWS 10 LANGUAGE sql AS $$
    SELECT pg_catalog.unnest(pgvec._integers(h.ids)), pg_catalog.unnest(pgvec._floats(h.scores)),
        pg_catalog.unnest(h.vector_ranks), pg_catalog.unnest(h.text_ranks),
        pg_catalog.unnest(h.distances), pg_catalog.unnest(h.text_scores)
    FROM pgvec._search_hybrid(index, pgvec._datum(query), text_index, "text",
        CASE WHEN key_type IS NULL THEN 'bigint' END, k, filter, params, weight, max_distance, after_score,
        after_id::pg_catalog.text, recall) h
$$;

CREATE OR REPLACE FUNCTION pgvec.search_hybrid(
    index text, query anycompatible, text_index text, "text" text, key_type uuid, k integer DEFAULT 10,
    filter text DEFAULT NULL, params text[] DEFAULT NULL, weight float8 DEFAULT 0.5, max_distance float8 DEFAULT NULL,
    after_score float8 DEFAULT NULL, after_id uuid DEFAULT NULL, recall float8 DEFAULT NULL
) RETURNS TABLE (id uuid, score float8, vector_rank integer, text_rank integer, distance float8, text_score float8)
STABLE ROWS 10 LANGUAGE sql AS $$
    SELECT pg_catalog.unnest(h.keys)::pg_catalog.uuid, pg_catalog.unnest(pgvec._floats(h.scores)),
        pg_catalog.unnest(h.vector_ranks), pg_catalog.unnest(h.text_ranks),
        pg_catalog.unnest(h.distances), pg_catalog.unnest(h.text_scores)
    FROM pgvec._search_hybrid(index, pgvec._datum(query), text_index, "text",
        CASE WHEN key_type IS NULL THEN 'uuid' END, k, filter, params, weight, max_distance, after_score,
        after_id::pg_catalog.text, recall) h
$$;

CREATE OR REPLACE FUNCTION pgvec.search_hybrid(
    index text, query anycompatible, text_index text, "text" text, key_type text, k integer DEFAULT 10,
    filter text DEFAULT NULL, params text[] DEFAULT NULL, weight float8 DEFAULT 0.5, max_distance float8 DEFAULT NULL,
    after_score float8 DEFAULT NULL, after_id text DEFAULT NULL, recall float8 DEFAULT NULL
) RETURNS TABLE (id text, score float8, vector_rank integer, text_rank integer, distance float8, text_score float8)
STABLE ROWS 10 LANGUAGE sql AS $$
    SELECT pg_catalog.unnest(h.keys), pg_catalog.unnest(pgvec._floats(h.scores)),
        pg_catalog.unnest(h.vector_ranks), pg_catalog.unnest(h.text_ranks),
        pg_catalog.unnest(h.distances), pg_catalog.unnest(h.text_scores)
    FROM pgvec._search_hybrid(index, pgvec._datum(query), text_index, "text",
        CASE WHEN key_type IS NULL THEN 'text' END, k, filter, params, weight, max_distance, after_score,
        after_id::pg_catalog.text, recall) h
$$;

CREATE OR REPLACE FUNCTION pgvec.search_hybrid(
    index text, query text, text_index text, "text" text, k integer DEFAULT 10, filter text DEFAULT NULL,
    params text[] DEFAULT NULL, weight float8 DEFAULT 0.5, max_distance float8 DEFAULT NULL,
    after_score float8 DEFAULT NULL, after_id bigint DEFAULT NULL, recall float8 DEFAULT NULL
) RETURNS TABLE (id bigint, score float8, vector_rank integer, text_rank integer, distance float8, text_score float8)
STABLE ROWS 10 LANGUAGE sql AS $$
    SELECT pg_catalog.unnest(pgvec._integers(h.ids)), pg_catalog.unnest(pgvec._floats(h.scores)),
        pg_catalog.unnest(h.vector_ranks), pg_catalog.unnest(h.text_ranks),
        pg_catalog.unnest(h.distances), pg_catalog.unnest(h.text_scores)
    FROM pgvec._search_hybrid(index, pgvec._datum(query), text_index, "text",
        'bigint', k, filter, params, weight, max_distance, after_score,
        after_id::pg_catalog.text, recall) h
$$;

CREATE OR REPLACE FUNCTION pgvec.search_hybrid(
    index text, query text, text_index text, "text" text, key_type bigint, k integer DEFAULT 10,
    filter text DEFAULT NULL, params text[] DEFAULT NULL, weight float8 DEFAULT 0.5, max_distance float8 DEFAULT NULL,
    after_score float8 DEFAULT NULL, after_id bigint DEFAULT NULL, recall float8 DEFAULT NULL
) RETURNS TABLE (id bigint, score float8, vector_rank integer, text_rank integer, distance float8, text_score float8)
STABLE ROWS 10 LANGUAGE sql AS $$
    SELECT pg_catalog.unnest(pgvec._integers(h.ids)), pg_catalog.unnest(pgvec._floats(h.scores)),
        pg_catalog.unnest(h.vector_ranks), pg_catalog.unnest(h.text_ranks),
        pg_catalog.unnest(h.distances), pg_catalog.unnest(h.text_scores)
    FROM pgvec._search_hybrid(index, pgvec._datum(query), text_index, "text",
        CASE WHEN key_type IS NULL THEN 'bigint' END, k, filter, params, weight, max_distance, after_score,
        after_id::pg_catalog.text, recall) h
$$;

CREATE OR REPLACE FUNCTION pgvec.search_hybrid(
    index text, query text, text_index text, "text" text, key_type uuid, k integer DEFAULT 10, filter text DEFAULT NULL,
    params text[] DEFAULT NULL, weight float8 DEFAULT 0.5, max_distance float8 DEFAULT NULL,
    after_score float8 DEFAULT NULL, after_id uuid DEFAULT NULL, recall float8 DEFAULT NULL
) RETURNS TABLE (id uuid, score float8, vector_rank integer, text_rank integer, distance float8, text_score float8)
STABLE ROWS 10 LANGUAGE sql AS $$
    SELECT pg_catalog.unnest(h.keys)::pg_catalog.uuid, pg_catalog.unnest(pgvec._floats(h.scores)),
        pg_catalog.unnest(h.vector_ranks), pg_catalog.unnest(h.text_ranks),
        pg_catalog.unnest(h.distances), pg_catalog.unnest(h.text_scores)
    FROM pgvec._search_hybrid(index, pgvec._datum(query), text_index, "text",
        CASE WHEN key_type IS NULL THEN 'uuid' END, k, filter, params, weight, max_distance, after_score,
        after_id::pg_catalog.text, recall) h
$$;

CREATE OR REPLACE FUNCTION pgvec.search_hybrid(
    index text, query text, text_index text, "text" text, key_type text, k integer DEFAULT 10, filter text DEFAULT NULL,
    params text[] DEFAULT NULL, weight float8 DEFAULT 0.5, max_distance float8 DEFAULT NULL,
    after_score float8 DEFAULT NULL, after_id text DEFAULT NULL, recall float8 DEFAULT NULL
) RETURNS TABLE (id text, score float8, vector_rank integer, text_rank integer, distance float8, text_score float8)
STABLE ROWS 10 LANGUAGE sql AS $$
    SELECT pg_catalog.unnest(h.keys), pg_catalog.unnest(pgvec._floats(h.scores)),
        pg_catalog.unnest(h.vector_ranks), pg_catalog.unnest(h.text_ranks),
        pg_catalog.unnest(h.distances), pg_catalog.unnest(h.text_scores)
    FROM pgvec._search_hybrid(index, pgvec._datum(query), text_index, "text",
        CASE WHEN key_type IS NULL THEN 'text' END, k, filter, params, weight, max_distance, after_score,
        after_id::pg_catalog.text, recall) h
$$;
