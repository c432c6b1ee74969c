GRANT USAGE ON SCHEMA pgvec TO PUBLIC;

-- The body of an array's datum, at the cost of one copy. array_send would call a function for each element.
CREATE OR REPLACE FUNCTION pgvec._raw(anyarray) RETURNS bytea
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE internal AS 'byteasend';

-- The float8 that has these bits, added to zero. Every statement finds an internal function by a linear search of
-- PostgreSQL's list, in which float8pl comes ten times as early as any function that just returns its argument.
CREATE OR REPLACE FUNCTION pgvec._float(bits bigint, zero float8 DEFAULT 0) RETURNS float8
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE internal AS 'float8pl';

-- A vector, or a 2-D array of them, in any form that users write. These are inlined, so they cannot pin search_path.
CREATE OR REPLACE FUNCTION pgvec._array_datum(real[]) RETURNS bytea
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE internal AS 'byteasend';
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
CREATE OR REPLACE FUNCTION pgvec._datum(text) RETURNS bytea STABLE PARALLEL SAFE LANGUAGE sql AS $$
    SELECT pgvec._raw(pg_catalog.replace(pg_catalog.replace($1, '[', '{'), ']', '}')::double precision[])
$$;

-- The text of a key whose output would depend on the session's settings.
CREATE OR REPLACE FUNCTION pgvec._key_text(anyelement) RETURNS text STABLE STRICT PARALLEL SAFE LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET TimeZone = 'UTC' SET DateStyle = 'ISO' SET IntervalStyle = 'iso_8601'
SET extra_float_digits = 1 SET bytea_output = 'hex' AS $$
BEGIN
    RETURN concat($1);
END $$;

-- The types that PostgreSQL infers for the parameters of a statement. A STABLE function may not PREPARE by itself.
CREATE OR REPLACE FUNCTION pgvec._parameter_types(statement text, name text) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    types pg_catalog.text[];
BEGIN
    EXECUTE pg_catalog.format('PREPARE %I AS %s', name, statement);
    SELECT p.parameter_types INTO types FROM pg_catalog.pg_prepared_statements p WHERE p.name OPERATOR(pg_catalog.=) $2;
    EXECUTE pg_catalog.format('DEALLOCATE %I', name);
    RETURN types;
END $$;

-- A publication FOR ALL TABLES carries pgvec's tables too. A subscriber keeps indexes of its own, and drops those rows.
CREATE OR REPLACE FUNCTION pgvec._discard() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RETURN NULL;
END $$;

-- Kernels trust these tables, so only pgvec's own code may touch them, whatever default privileges there are.
DO $$
DECLARE
    own regclass;
    grantee text;
BEGIN
    FOREACH own IN ARRAY '{pgvec._indexes, pgvec._segments, pgvec._chunks, pgvec._changes}'::regclass[] LOOP
        EXECUTE format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', own);
        FOR grantee IN
            SELECT DISTINCT CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END
            FROM pg_class c, aclexplode(c.relacl) a WHERE c.oid = own AND a.grantee <> c.relowner
        LOOP
            EXECUTE format('REVOKE ALL ON %s FROM %s', own, grantee);
        END LOOP;
        EXECUTE format($trigger$
            CREATE OR REPLACE TRIGGER discard BEFORE INSERT OR UPDATE OR DELETE ON %s FOR EACH ROW
            WHEN (current_setting('pgvec.own_write', true) IS DISTINCT FROM 'on') EXECUTE FUNCTION pgvec._discard()
        $trigger$, own);
        EXECUTE format('ALTER TABLE %s ENABLE REPLICA TRIGGER discard', own);
    END LOOP;
END $$;
