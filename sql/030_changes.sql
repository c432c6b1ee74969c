-- An index's row triggers do their work in their WHEN condition, which runs as each row is written: a trigger function
-- would run at the end of the statement, after other triggers that might search.

-- Logs a key. Now and then it returns true, which queues `_upkeep` for the end of the statement. Anyone may call it,
-- since a key logged for no reason only makes readers look that row up again.
-- It names every schema, because a SET clause would cost each write more than its check does.
CREATE OR REPLACE FUNCTION pgvec._note(rel oid, tag integer, key text) RETURNS boolean
STRICT SECURITY DEFINER LANGUAGE plpgsql AS $$
DECLARE
    here constant pg_catalog.pg_lsn := pg_catalog.pg_current_wal_insert_lsn();
BEGIN
    INSERT INTO pgvec._changes VALUES (
        pg_catalog.int8or(pg_catalog.int8shl(pg_catalog.int8(rel), 31), pg_catalog.int8(tag)),
        pg_catalog.pg_current_xact_id(), here, key
    );
    RETURN pg_catalog.int4eq(pg_catalog.int4and(pg_catalog.pg_lsn_hash(here), 127), 0);
END $$;

-- The length of an index that was made with none. The first vector that its table is given fixes it.
CREATE OR REPLACE FUNCTION pgvec._length(rel oid, tag integer, given integer) RETURNS integer
STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET pgvec.own_write = on LANGUAGE plpgsql AS $$
DECLARE
    top bigint;
    fixed integer;
BEGIN
    SELECT r.id, r.dims INTO top, fixed
    FROM pgvec._indexes i JOIN pgvec._indexes r ON r.id = i.root WHERE i.id = $1::bigint << 31 | tag;
    IF NOT FOUND AND current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        RAISE serialization_failure USING MESSAGE = 'pgvec: the table was indexed after this transaction began';
    END IF;
    -- Only a role that may write the table can hold this lock.
    IF fixed = 0 AND given BETWEEN 1 AND 16000 AND EXISTS (
        SELECT FROM pg_locks WHERE pid = pg_backend_pid() AND relation = $1 AND mode = 'RowExclusiveLock'
    ) THEN
        UPDATE pgvec._indexes SET dims = CASE dims WHEN 0 THEN given ELSE dims END WHERE id = top RETURNING dims INTO fixed;
    END IF;
    RETURN coalesce(fixed, given);
END $$;

CREATE OR REPLACE FUNCTION pgvec._refuse(rel oid, tag integer, key text, vector bytea, dims integer) RETURNS void
STABLE STRICT LANGUAGE plpython3u AS $python$ triggers.refuse(rel, tag, key, vector, dims) $python$;

-- `limit #> x` and `limit #<= x` compare the bits of a real with a signed and an unsigned integer. Against the bits of
-- the two infinities, that finds those and NaN in a third of the time that comparing floats takes.
CREATE OR REPLACE FUNCTION pgvec._bits_above(integer, real) RETURNS boolean
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE internal AS 'int4gt';
CREATE OR REPLACE FUNCTION pgvec._bits_at_most(integer, real) RETURNS boolean
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE internal AS 'oidle';
DO $$
BEGIN
    IF to_regoperator('pgvec.#>(integer, real)') IS NULL THEN
        CREATE OPERATOR pgvec.#> (FUNCTION = pgvec._bits_above, LEFTARG = integer, RIGHTARG = real);
        CREATE OPERATOR pgvec.#<= (FUNCTION = pgvec._bits_at_most, LEFTARG = integer, RIGHTARG = real);
    END IF;
END $$;

-- Returns `key`, unless the vector is faulty. A NULL element makes ALL and ANY unknown.
DO $do$
DECLARE
    kind record;
BEGIN
    FOR kind IN VALUES
        ('real[]', '2139095040 OPERATOR(pgvec.#>) ALL (vector) AND NOT -8388608 OPERATOR(pgvec.#<=) ANY (vector)'),
        ('float8[]', $$ '3.4028235677973366e38'::double precision OPERATOR(pg_catalog.>) ALL (vector)
            AND '-3.4028235677973366e38'::double precision OPERATOR(pg_catalog.<) ALL (vector) $$)
    LOOP
        EXECUTE format($f$
            CREATE OR REPLACE FUNCTION pgvec._checked(key text, vector %s, rel oid, tag integer, dims integer)
            RETURNS text LANGUAGE plpgsql AS $$
            BEGIN
                IF vector IS NULL OR pg_catalog.array_ndims(vector) OPERATOR(pg_catalog.=) 1
                    AND pg_catalog.cardinality(vector) OPERATOR(pg_catalog.=) dims AND %s
                THEN
                    RETURN key;
                END IF;
                IF dims OPERATOR(pg_catalog.=) 0 THEN
                    dims := pgvec._length(rel, tag, pg_catalog.cardinality(vector));
                    IF dims OPERATOR(pg_catalog.>) 0 THEN
                        RETURN pgvec._checked(key, vector, rel, tag, dims);
                    END IF;
                END IF;
                PERFORM pgvec._refuse(rel, tag, key, pgvec._raw(vector), dims);
                RETURN key;
            END $$ $f$, kind.column1, kind.column2);
    END LOOP;
END $do$;

CREATE OR REPLACE FUNCTION pgvec._maintain(rel oid, definition text, truncated boolean) RETURNS void
STRICT LANGUAGE plpython3u AS $python$ upkeep.maintain(rel, definition, truncated) $python$;
REVOKE ALL ON FUNCTION pgvec._maintain FROM PUBLIC;

-- Its argument is the index's definition, which is how a dump carries the index.
CREATE OR REPLACE FUNCTION pgvec._upkeep() RETURNS trigger
SECURITY DEFINER SET search_path = pg_catalog, pg_temp LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgvec._maintain(TG_RELID, TG_ARGV[0], TG_OP = 'TRUNCATE');
    RETURN NULL;
END $$;
