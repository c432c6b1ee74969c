-- The plan of a statement, for the scans that it leaves. A STABLE function may not EXPLAIN by itself.
CREATE OR REPLACE FUNCTION pgvec._plan(statement text) RETURNS text STRICT LANGUAGE plpgsql
SET constraint_exclusion = on SET jit = off SET max_parallel_workers_per_gather = 0
SET enable_partitionwise_join = off SET quote_all_identifiers = off AS $$
DECLARE
    plan pg_catalog.text;
BEGIN
    EXECUTE pg_catalog.concat('EXPLAIN (VERBOSE, COSTS OFF, FORMAT JSON) ', statement) INTO plan;
    RETURN plan;
END $$;

-- What a server that has this table as a foreign partition calls, to search it.
CREATE OR REPLACE FUNCTION pgvec._answer_as_shard(table_name regclass, request text, queries bytea) RETURNS SETOF text
STABLE LANGUAGE plpython3u AS $python$ query.shard_endpoint.answer(table_name, request, queries) $python$;
