-- These give a value another type: an array as its datum's body, and back. array_send would call a function for each
-- element. float8abs returns a pointer as it is, and every statement finds an internal function by a linear search of
-- PostgreSQL's list, in which it comes ten times as early as any function that is meant to return its argument.
-- With byteasend in its place, a search by a real[] takes 8% longer.
CREATE OR REPLACE FUNCTION pgvec._raw(anyarray) RETURNS bytea
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE internal AS 'float8abs';
CREATE OR REPLACE FUNCTION pgvec._reals(pgvec._reals_body) RETURNS real[]
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE internal AS 'float8abs';
CREATE OR REPLACE FUNCTION pgvec._integers(pgvec._packed) RETURNS bigint[]
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE internal AS 'float8abs';
CREATE OR REPLACE FUNCTION pgvec._floats(pgvec._packed) RETURNS float8[]
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE internal AS 'float8abs';

-- A vector, or a 2-D array of them, in any form that users write. These are inlined, so they cannot pin search_path.
CREATE OR REPLACE FUNCTION pgvec._array_datum(real[]) RETURNS bytea
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE internal AS 'float8abs';
DO $$
DECLARE
    element text;
BEGIN
    FOREACH element IN ARRAY '{float8, numeric, smallint, integer, bigint, text}'::text[] LOOP
        EXECUTE format('CREATE OR REPLACE FUNCTION pgvec._array_datum(%s[]) RETURNS bytea STABLE PARALLEL SAFE
            RETURN pgvec._raw($1::float8[])', element);
    END LOOP;
END $$;
CREATE OR REPLACE FUNCTION pgvec._datum(anyarray) RETURNS bytea STABLE PARALLEL SAFE LANGUAGE sql AS $$
    SELECT pgvec._array_datum($1)
$$;
CREATE OR REPLACE FUNCTION pgvec._datum(anynonarray) RETURNS bytea STABLE PARALLEL SAFE LANGUAGE sql AS $$
    SELECT pgvec._raw($1::real[])
$$;
CREATE OR REPLACE FUNCTION pgvec._datum(bytea) RETURNS bytea IMMUTABLE PARALLEL SAFE  -- see core/vectors.py
    RETURN decode('ffffffff', 'hex') || $1;
CREATE OR REPLACE FUNCTION pgvec._datum(text) RETURNS bytea STABLE STRICT PARALLEL SAFE LANGUAGE plpgsql AS $$
DECLARE
    braced constant pg_catalog.text := pg_catalog.replace(pg_catalog.replace($1 COLLATE pg_catalog."C", '[', '{'), ']', '}');
BEGIN
    IF pg_catalog.strpos(braced, '{') OPERATOR(pg_catalog.=) 0 THEN
        RAISE invalid_text_representation USING
            MESSAGE = pg_catalog.format('pgvec: %L is not a vector; expected [1,2] or {1,2}', pg_catalog.left($1, 80)),
            HINT = 'A text index is searched with pgvec.search_text.';
    END IF;
    RETURN pgvec._raw(braced::double precision[]);
END $$;

-- The text of a key whose output would depend on the session's settings.
CREATE OR REPLACE FUNCTION pgvec._key_text(anyelement) RETURNS text STABLE STRICT PARALLEL SAFE LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET TimeZone = 'UTC' SET DateStyle = 'ISO' SET IntervalStyle = 'iso_8601'
SET extra_float_digits = 1 SET bytea_output = 'hex' AS $$
BEGIN
    RETURN concat($1);
END $$;

-- Whether a text survives the way to UTF-8 and back, as all text that passes through PL/Python must.
CREATE OR REPLACE FUNCTION pgvec._fits_utf8(value text) RETURNS boolean
STABLE STRICT SET search_path = pg_catalog, pg_temp LANGUAGE plpgsql AS $$
BEGIN
    RETURN convert_from(convert_to(value, 'UTF8'), 'UTF8') = value COLLATE "C";
EXCEPTION WHEN data_exception THEN
    RETURN false;
END $$;

-- Some types, and all those that they are domains, arrays or ranges of.
CREATE OR REPLACE FUNCTION pgvec._types_within(types oid[]) RETURNS SETOF oid
STABLE STRICT SET search_path = pg_catalog, pg_temp LANGUAGE sql AS $$
    WITH RECURSIVE within(type) AS (
        SELECT unnest(types)
        UNION SELECT coalesce(rngsubtype, greatest(typbasetype, typelem))
        FROM within JOIN pg_type t ON t.oid = type LEFT JOIN pg_range ON t.oid IN (rngtypid, rngmultitypid)
    ) TABLE within
$$;

-- The types that PostgreSQL infers for the parameters of a statement. A STABLE function may not PREPARE by itself.
CREATE OR REPLACE FUNCTION pgvec._parameter_oids(statement text, name text) RETURNS oid[] LANGUAGE plpgsql AS $$
DECLARE
    types pg_catalog.oid[];
BEGIN
    EXECUTE pg_catalog.format('PREPARE %I AS %s', name, statement);
    SELECT p.parameter_types INTO types FROM pg_catalog.pg_prepared_statements p WHERE p.name OPERATOR(pg_catalog.=) $2;
    EXECUTE pg_catalog.format('DEALLOCATE %I', name);
    RETURN types;
EXCEPTION WHEN query_canceled THEN  -- a rollback leaves a prepared statement in place
    IF EXISTS (SELECT FROM pg_catalog.pg_prepared_statements p WHERE p.name OPERATOR(pg_catalog.=) $2) THEN
        EXECUTE pg_catalog.format('DEALLOCATE %I', name);
    END IF;
    RAISE;
END $$;

-- A publication FOR ALL TABLES carries pgvec's tables too. A subscriber keeps indexes of its own, and drops those rows.
CREATE OR REPLACE FUNCTION pgvec._discard() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RETURN NULL;
END $$;

-- Kernels trust these tables, so only pgvec's own code may touch them, even where a role has pg_write_all_data.
DO $$
DECLARE
    own regclass;
    unmarked constant text := $if$ current_setting('pgvec.own_write', true) IS DISTINCT FROM 'on' $if$;
    discard constant text := 'CREATE OR REPLACE TRIGGER %s BEFORE %s ON %s FOR EACH ROW WHEN (%s)
        EXECUTE FUNCTION pgvec._discard(); ALTER TABLE %3$s ENABLE REPLICA TRIGGER %1$s';
BEGIN
    FOREACH own IN ARRAY '{pgvec._indexes, pgvec._segments, pgvec._chunks, pgvec._changes}'::regclass[] LOOP
        EXECUTE format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', own);
        EXECUTE format(discard, 'discard', 'UPDATE OR DELETE', own, unmarked);
        -- Marking each row of the log would slow every write; its transaction tells where it came from.
        EXECUTE format(discard, 'discard_new', 'INSERT', own,
            CASE WHEN own = 'pgvec._changes'::regclass THEN 'NEW.xid <> pg_current_xact_id()' ELSE unmarked END);
    END LOOP;
END $$;

-- Packs values of any types for kernels; see native/kernels/values.py.
CREATE OR REPLACE FUNCTION pgvec._values(VARIADIC "any") RETURNS bytea
IMMUTABLE PARALLEL SAFE LANGUAGE c AS '$libdir/pgvec.so', 'pgvec_door_pack';
