-- Each hit's distance and BM25 score. One is NULL where the row has no vector, or no word of the query.
ALTER TYPE pgvec._fused ADD ATTRIBUTE distances float8[], ADD ATTRIBUTE text_scores float8[];

DROP FUNCTION IF EXISTS pgvec._search_hybrid(text, bytea, text, text, text, integer, text, text[], float8);

-- A function's result cannot change, so the overloads of search_hybrid that have four columns make way. One that a view
-- or a function depends on stays under another name. It leaves the extension, so that a dump holds it.
DO $do$
DECLARE
    old record;
    kept text;
BEGIN
    FOR old IN
        SELECT pg_get_function_identity_arguments(oid) AS signature, pg_get_function_arguments(oid) AS arguments,
            pg_get_function_result(oid) AS result,
            CASE WHEN 'key_type' = ANY (proargnames) THEN 'key_type => key_type,' END AS key_type
        FROM pg_proc WHERE pronamespace = 'pgvec'::regnamespace AND proname = 'search_hybrid'
    LOOP
        BEGIN
            EXECUTE format('DROP FUNCTION pgvec.search_hybrid(%s)', old.signature);
        EXCEPTION WHEN dependent_objects_still_exist THEN
            kept := format('FUNCTION pgvec.search_hybrid_0_1(%s)', old.signature);
            EXECUTE format('ALTER FUNCTION pgvec.search_hybrid(%s) RENAME TO search_hybrid_0_1', old.signature);
            EXECUTE format($f$
                CREATE OR REPLACE FUNCTION pgvec.search_hybrid_0_1(%s) RETURNS %s STABLE ROWS 10 LANGUAGE sql AS $$
                    SELECT h.id, h.score, h.vector_rank, h.text_rank
                    FROM pgvec.search_hybrid(index, query, text_index, "text", %s k => k, filter => filter,
                        params => params, weight => weight) h
                $$ $f$, old.arguments, old.result, old.key_type);
            EXECUTE format('COMMENT ON %s IS %L', kept, 'The first four columns of search_hybrid, for what uses them');
            EXECUTE format('GRANT EXECUTE ON %s TO PUBLIC', kept);
            EXECUTE format('ALTER EXTENSION pgvec DROP %s', kept);
            EXECUTE format('ALTER %s DEPENDS ON EXTENSION pgvec', kept);
        END;
    END LOOP;
END $do$;
