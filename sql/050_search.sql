-- The functions that search are STABLE, which keeps them in the caller's snapshot, and run with the caller's rights and
-- search_path, which a filter needs. `key_type` is the type of key that is asked for. Users call the overloads in the
-- next two files.

CREATE OR REPLACE FUNCTION pgvec._search_in_python(
    index text, query bytea, key_type text, k integer, filter text, params text[], max_distance float8,
    after_distance float8, after_id text, recall float8, options jsonb
) RETURNS pgvec._hits STABLE LANGUAGE plpython3u AS $python$
    query.search.search_and_learn(
        index, query, key_type, k, filter, params, max_distance, after_distance, after_id, recall, options)
$python$;

-- Calls the function above, unless that has left it a shortcut.
CREATE OR REPLACE FUNCTION pgvec._search(
    index text, query bytea, key_type text, k integer, filter text, params text[], max_distance float8,
    after_distance float8, after_id text, recall float8, options jsonb
) RETURNS pgvec._hits STABLE LANGUAGE c AS '$libdir/pgvec.so', 'pgvec_door_search';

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
