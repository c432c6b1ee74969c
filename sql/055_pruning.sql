-- The plan of a statement, for the partitions that it leaves. A STABLE function may not EXPLAIN by itself.
CREATE OR REPLACE FUNCTION pgvec._plan(statement text, params text[]) RETURNS text STRICT LANGUAGE plpgsql
SET plan_cache_mode = force_custom_plan SET jit = off SET max_parallel_workers_per_gather = 0
SET enable_partitionwise_join = off SET quote_all_identifiers = off AS $$
DECLARE
    explain constant pg_catalog.text := 'EXPLAIN (VERBOSE, COSTS OFF, FORMAT JSON)';
    name pg_catalog.text;
    plan pg_catalog.text;
BEGIN
    IF pg_catalog.cardinality(params) OPERATOR(pg_catalog.=) 0 THEN
        EXECUTE pg_catalog.format('%s %s', explain, statement) INTO plan;
        RETURN plan;
    END IF;
    name := pg_catalog.concat('pgvec_', pg_catalog.gen_random_uuid());
    EXECUTE pg_catalog.format('PREPARE %I AS %s', name, statement);
    BEGIN
        EXECUTE pg_catalog.format('%s EXECUTE %I (%s)', explain, name, (
            SELECT pg_catalog.string_agg(pg_catalog.quote_nullable(value), ', ') FROM pg_catalog.unnest(params) value
        )) INTO plan;
    EXCEPTION WHEN OTHERS OR query_canceled THEN  -- a rollback leaves a prepared statement in place
        EXECUTE pg_catalog.format('DEALLOCATE %I', name);
        RAISE;
    END;
    EXECUTE pg_catalog.format('DEALLOCATE %I', name);
    RETURN plan;
END $$;

-- What a server that has this table as a foreign partition calls, to search it.
CREATE OR REPLACE FUNCTION pgvec._answer_as_shard(table_name regclass, request text, queries bytea) RETURNS SETOF text
STABLE LANGUAGE plpython3u AS $python$ shards.answer(table_name, request, queries) $python$;
