-- The functions that search are STABLE, which keeps them in the caller's snapshot, and run with the caller's rights and
-- search_path, which a filter needs. `key_type` is the type of key that is asked for.

CREATE OR REPLACE FUNCTION pgvec._search(
    index text, query bytea, key_type text, k integer, filter text, params text[], max_distance float8,
    after_distance float8, after_id text, recall float8, options jsonb
) RETURNS pgvec._hits STABLE LANGUAGE plpython3u AS $python$
    query.search.search(index, query, key_type, k, filter, params, max_distance, after_distance, after_id, recall, options)
$python$;

-- pgvec_py.psycopg calls this too: a row for each hit would cost a client more than many searches do.
CREATE OR REPLACE FUNCTION pgvec._search_batch(
    index text, datum bytea, asked text, k integer, filter text DEFAULT NULL, params text[] DEFAULT NULL,
    max_distance float8 DEFAULT NULL, recall float8 DEFAULT NULL, options jsonb DEFAULT NULL
) RETURNS SETOF pgvec._pairs STABLE ROWS 100 LANGUAGE plpython3u AS $python$
    query.bulk.search_batch(index, datum, asked, k, filter, params, max_distance, recall, options)
$python$;

CREATE OR REPLACE FUNCTION pgvec._neighbors(
    index text, key_type text, k integer, filter text, params text[], max_distance float8, recall float8,
    options jsonb, source_filter text, same text[]
) RETURNS SETOF pgvec._pairs STABLE ROWS 10000 LANGUAGE plpython3u AS $python$
    query.bulk.neighbors(index, key_type, k, filter, params, max_distance, recall, options, source_filter, same)
$python$;

CREATE OR REPLACE FUNCTION pgvec._explain(
    index text, query bytea, k integer, filter text, params text[], max_distance float8,
    after_distance float8, after_id text, recall float8, options jsonb
) RETURNS jsonb STABLE LANGUAGE plpython3u AS $python$
    query.search.explain(index, query, k, filter, params, max_distance, after_distance, after_id, recall, options)
$python$;

-- NULL for an index of vectors, whose query is then read as one.
CREATE OR REPLACE FUNCTION pgvec._explain_text(
    index text, query text, k integer, filter text, params text[], has_vector_arguments boolean
) RETURNS jsonb STABLE LANGUAGE plpython3u AS $python$
    query.text_search.explain(index, query, k, filter, params, has_vector_arguments)
$python$;

CREATE OR REPLACE FUNCTION pgvec._row_statement(index text, row_type oid) RETURNS text
STABLE LANGUAGE plpython3u AS $python$ query.search.row_statement(index, row_type) $python$;

-- The ways to ask for a type of key. PL/Python takes no polymorphic types, so each is an overload; see below.
CREATE OR REPLACE VIEW pgvec._key_types (argument, type, asked, hits, sources) AS
SELECT argument, type, asked, format(keys, ''), format(keys, 'source_') FROM (VALUES
    ('', 'bigint', '''bigint''', 'pg_catalog.unnest(pgvec._integers((h).%sids))'),
    ('key_type bigint,', 'bigint', 'CASE WHEN key_type IS NULL THEN ''bigint'' END',
        'pg_catalog.unnest(pgvec._integers((h).%sids))'),
    ('key_type uuid,', 'uuid', 'CASE WHEN key_type IS NULL THEN ''uuid'' END',
        'pg_catalog.unnest((h).%skeys)::pg_catalog.uuid'),
    ('key_type text,', 'text', 'CASE WHEN key_type IS NULL THEN ''text'' END', 'pg_catalog.unnest((h).%skeys)')
) way (argument, type, asked, keys);

-- A query comes as any type, and as text so that a bare literal has one. The planner inlines the SQL wrappers.
DO $do$
DECLARE
    key record;
    query text;
    which constant text := 'k integer DEFAULT 10, filter text DEFAULT NULL, params text[] DEFAULT NULL,
        max_distance float8 DEFAULT NULL';
    page constant text := 'after_distance float8 DEFAULT NULL, after_id %s DEFAULT NULL';
    effort constant text := 'recall float8 DEFAULT NULL, options jsonb DEFAULT NULL';
BEGIN
    FOREACH query IN ARRAY ARRAY['anycompatible', 'text'] LOOP
        FOR key IN TABLE pgvec._key_types LOOP
            EXECUTE format($f$
                CREATE OR REPLACE FUNCTION pgvec.search(index text, query %s, %s %s, %s, %s)
                RETURNS TABLE (id %s, distance float8) STABLE ROWS 10 LANGUAGE sql AS $$
                    SELECT %s, pg_catalog.unnest(pgvec._floats((h).distances))
                    FROM (SELECT pgvec._search(index, pgvec._datum(query), %s, k, filter, params, max_distance,
                        after_distance, after_id::pg_catalog.text, recall, options) h OFFSET 0) s
                $$ $f$, query, key.argument, which, format(page, key.type), effort, key.type, key.hits, key.asked);
            EXECUTE format($f$
                CREATE OR REPLACE FUNCTION pgvec.search_batch(index text, queries %s, %s %s, %s)
                RETURNS TABLE (query_no integer, id %s, distance float8) STABLE LANGUAGE sql AS $$
                    SELECT pg_catalog.unnest(pgvec._integers(h.source_ids))::integer, %s,
                        pg_catalog.unnest(pgvec._floats(h.distances))
                    FROM pgvec._search_batch(index, pgvec._datum(queries), %s, k, filter, params, max_distance,
                        recall, options) h
                $$ $f$, query, key.argument, which, effort, key.type, key.hits, key.asked);
        END LOOP;

        EXECUTE format($f$
            CREATE OR REPLACE FUNCTION pgvec.search_rows(row_type anyelement, index text, query %s, %s, %s, %s)
            RETURNS TABLE (item anyelement, distance float8) STABLE ROWS 10 LANGUAGE plpgsql AS $$
            DECLARE
                h constant pgvec._hits := pgvec._search(index, pgvec._datum(query), 'any', k, filter, params,
                    max_distance, after_distance, after_id, recall, options);
            BEGIN
                RETURN QUERY EXECUTE pgvec._row_statement(index, pg_catalog.pg_typeof(row_type))
                    USING pgvec._integers(h.ids), h.keys, pgvec._floats(h.distances);
            END $$ $f$, query, which, format(page, 'text'), effort);
        EXECUTE format($f$
            CREATE OR REPLACE FUNCTION pgvec.explain(index text, query %s, %s, %s, %s)
            RETURNS jsonb STABLE LANGUAGE sql AS $$
                SELECT coalesce(%s pgvec._explain(index, pgvec._datum(query), k, filter, params, max_distance,
                    after_distance, after_id, recall, options))
            $$ $f$, query, which, format(page, 'text'), effort, CASE query WHEN 'text' THEN
                'pgvec._explain_text(index, query, k, filter, params,
                    pg_catalog.num_nonnulls(max_distance, after_distance, after_id, recall, options)::boolean),' END);
    END LOOP;

    FOR key IN TABLE pgvec._key_types LOOP
        EXECUTE format($f$
            CREATE OR REPLACE FUNCTION pgvec.neighbors(index text, %s %s, %s, source_filter text DEFAULT NULL,
                same text[] DEFAULT NULL, unique_pairs boolean DEFAULT false)
            RETURNS TABLE (id %4$s, neighbor_id %4$s, distance float8, rank integer) STABLE LANGUAGE sql AS $$
                WITH pair (a, b, d, r) AS NOT MATERIALIZED (
                    SELECT %s, %s, pg_catalog.unnest(pgvec._floats(h.distances)),
                        pg_catalog.unnest(pgvec._integers(h.ranks))::integer
                    FROM pgvec._neighbors(index, %s, k, filter, params, max_distance, recall, options,
                        source_filter, same) h
                )
                SELECT * FROM pair WHERE unique_pairs IS NOT TRUE
                UNION ALL (
                    SELECT DISTINCT ON (least(a, b), greatest(a, b))
                        CASE WHEN source_filter IS NULL THEN least(a, b) ELSE a END,
                        CASE WHEN source_filter IS NULL THEN greatest(a, b) ELSE b END, d, r
                    FROM pair WHERE unique_pairs ORDER BY least(a, b), greatest(a, b), r, a
                )
            $$ $f$, key.argument, which, effort, key.type, key.sources, key.hits, key.asked);
    END LOOP;

    FOR key IN
        SELECT p.oid::regprocedure AS function, c.comment FROM pg_proc p JOIN (VALUES
            ('search', 'The k nearest rows, as keys and distances'),
            ('search_rows', 'The k nearest rows, whole'),
            ('search_batch', 'The k nearest rows to each row of a 2-D array'),
            ('neighbors', 'The k nearest other rows to each row'),
            ('explain', 'Runs a search, and tells how')
        ) c (name, comment) ON p.proname = c.name AND p.pronamespace = 'pgvec'::regnamespace
    LOOP
        EXECUTE format('COMMENT ON FUNCTION %s IS %L', key.function, key.comment);
    END LOOP;
END $do$;
