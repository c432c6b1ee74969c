-- An index's row triggers do their work in their WHEN condition, which runs as each row is written: a trigger function
-- would run at the end of the statement, after other triggers that might search.

-- So the functions in those conditions are open to every role, and each must find out whether a trigger called it. A
-- privilege alone cannot tell: a role with none may write through a view, a function or a foreign key.

-- Tells whether the backend has written the table in this transaction, or just before it. This and the next are inlined.
CREATE OR REPLACE FUNCTION pgvec._has_written(rel oid) RETURNS boolean STABLE
RETURN pg_stat_get_xact_tuples_inserted(rel) > 0 OR pg_stat_get_xact_tuples_updated(rel) > 0
    OR pg_stat_get_xact_tuples_deleted(rel) > 0;

-- The role outside all SECURITY DEFINER functions.
CREATE OR REPLACE FUNCTION pgvec._outer_role() RETURNS oid STABLE
RETURN to_regrole(quote_ident(coalesce(nullif(current_setting('role'), 'none'), session_user)));

-- Raises unless two of three signs of a real write are there: the privilege, the count of written rows, and the lock.
-- Any role can take the lock, by preparing a statement. Listing locks is slow, so a transaction does that once.
CREATE OR REPLACE FUNCTION pgvec._require_writer(rel oid) RETURNS void
SET search_path = pg_catalog, pg_temp LANGUAGE plpgsql AS $$
DECLARE
    root constant oid := coalesce(pg_partition_root(rel), rel);
    counted constant boolean := pgvec._has_written(rel) OR NOT current_setting('track_counts')::boolean;
    privileged constant boolean := has_table_privilege(pgvec._outer_role(), root, 'DELETE')
        OR has_any_column_privilege(pgvec._outer_role(), root, 'INSERT, UPDATE');
BEGIN
    IF counted AND (privileged OR current_setting('pgvec.has_locked', true) = 'on') THEN
        RETURN;
    END IF;
    IF (counted OR privileged) AND pg_current_xact_id_if_assigned() IS NOT NULL AND EXISTS (
        SELECT FROM pg_locks WHERE pid = pg_backend_pid() AND relation = rel AND mode = 'RowExclusiveLock'
    ) THEN
        PERFORM set_config('pgvec.has_locked', 'on', true);
        RETURN;
    END IF;
    RAISE insufficient_privilege USING MESSAGE = format('pgvec: only a write to %s may change its index', rel::regclass);
END $$;

CREATE OR REPLACE FUNCTION pgvec._refuse_key(rel oid, tag integer, key bytea) RETURNS void
STRICT LANGUAGE plpython3u AS $python$ catalog.key_rules.refuse_written(rel, tag, key) $python$;

-- Logs a key. Where a worker may be of no help, it now and then returns true, which queues `_upkeep`.
-- The tag is negated where only filter columns changed.
-- It names every schema, because a SET clause would cost each write more than its checks do.
CREATE OR REPLACE FUNCTION pgvec._note(rel oid, tag integer, key text) RETURNS boolean
STRICT SECURITY DEFINER LANGUAGE plpgsql AS $$
DECLARE
    here constant pg_catalog.pg_lsn := pg_catalog.pg_current_wal_insert_lsn();
BEGIN
    IF (
        pgvec._has_written(rel) AND pg_catalog.has_table_privilege(pgvec._outer_role(), rel, 'INSERT, UPDATE, DELETE')
    ) IS NOT TRUE THEN
        -- When a row moves between partitions, their triggers log it. The parent's condition runs too, with no table.
        IF pg_catalog.oideq(rel, 0) THEN
            RETURN false;
        END IF;
        PERFORM pgvec._require_writer(rel);
    END IF;
    IF pg_catalog.namene(pg_catalog.getdatabaseencoding(), 'UTF8') AND NOT pgvec._fits_utf8(key) THEN
        PERFORM pgvec._refuse_key(rel, pg_catalog.abs(tag), pg_catalog.convert_to(key, pg_catalog.getdatabaseencoding()));
        RETURN false;  -- no segment has such a key
    END IF;
    INSERT INTO pgvec._changes VALUES (
        pg_catalog.int8or(pg_catalog.int8shl(pg_catalog.int8(rel), 31), pg_catalog.int8(pg_catalog.abs(tag))),
        pg_catalog.pg_current_xact_id(), here, key, pg_catalog.int4lt(tag, 0)
    );
    RETURN pgvec._note_write(rel) AND pg_catalog.int4eq(pg_catalog.int4and(pg_catalog.pg_lsn_hash(here), 127), 0);
END $$;

-- A connection remembers an index's length in this setting, as '=epoch/length'. Reading the registry for each row would
-- slow every write, and make serializable writers conflict with flushes. Both functions are inlined.
CREATE OR REPLACE FUNCTION pgvec._length_setting(rel oid, tag integer) RETURNS text STABLE
RETURN concat('pgvec.length_', rel, '_', tag);

CREATE OR REPLACE FUNCTION pgvec._remembered_length(rel oid, tag integer) RETURNS integer
RETURN nullif(split_part(
    current_setting(pgvec._length_setting(rel, tag), true),
    concat('=', pg_sequence_last_value('pgvec._length_epoch'), '/'), 2
), '')::integer;

CREATE OR REPLACE FUNCTION pgvec._latest_length(index_id bigint) RETURNS integer
STABLE STRICT LANGUAGE plpython3u AS $python$ catalog.old_snapshots.latest_length(index_id) $python$;

-- Returns the length of the vectors of an index that was made with no `dims`. The first vector that its table is given fixes it.
CREATE OR REPLACE FUNCTION pgvec._length(rel oid, tag integer, given integer) RETURNS integer
STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET pgvec.own_write = on LANGUAGE plpgsql AS $$
DECLARE
    epoch constant bigint := pg_sequence_last_value('pgvec._length_epoch');
    index_id constant bigint := rel::bigint << 31 | tag;
    top record;
BEGIN
    IF rel = 0 THEN  -- see pgvec._note
        RETURN given;
    END IF;
    PERFORM pgvec._require_writer($1);
    SELECT r.id, r.dims, r.writer INTO top
    FROM pgvec._indexes i JOIN pgvec._indexes r ON r.id = i.root WHERE i.id = index_id;
    IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        IF top.dims <> pgvec._latest_length(index_id) THEN  -- this snapshot's searches could not hold the new row
            RAISE serialization_failure USING MESSAGE = 'pgvec: the index took a new length after this transaction began';
        END IF;
        top.dims := coalesce(top.dims, pgvec._latest_length(index_id));
    END IF;
    IF top.dims IS NULL THEN  -- a restore has not made all the triggers yet
        RETURN given;
    END IF;
    IF top.dims = 0 AND given BETWEEN 1 AND 16000 THEN
        UPDATE pgvec._indexes SET dims = CASE dims WHEN 0 THEN given ELSE dims END, writer = pg_current_xact_id()
        WHERE id = top.id RETURNING id, dims, writer INTO top;
        IF NOT FOUND THEN
            RAISE serialization_failure USING MESSAGE = 'pgvec: the table was indexed after this transaction began';
        END IF;
    END IF;
    IF top.dims > 0 THEN
        -- A length that this transaction may have fixed is remembered no longer: it could be prepared and rolled back.
        PERFORM set_config(pgvec._length_setting($1, tag), concat('=', epoch, '/', top.dims),
            (top.writer = pg_current_xact_id()) IS TRUE);
    END IF;
    RETURN top.dims;
END $$;

CREATE OR REPLACE FUNCTION pgvec._refuse(rel oid, tag integer, key text, vector bytea, dims integer) RETURNS void
STABLE STRICT LANGUAGE plpython3u AS $python$ catalog.triggers.refuse(rel, tag, key, vector, dims) $python$;

-- `limit #> x` and `limit #<= x` compare the bits of a real with a signed and an unsigned integer. Against the bits of
-- the two infinities, that finds those and NaN. Comparing floats makes an insert of 1,536 dimensions half as long again.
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
                IF dims OPERATOR(pg_catalog.=) 0 AND vector IS NOT NULL THEN
                    dims := coalesce(
                        pgvec._remembered_length(rel, tag), pgvec._length(rel, tag, pg_catalog.cardinality(vector))
                    );
                END IF;
                IF vector IS NULL OR pg_catalog.array_ndims(vector) OPERATOR(pg_catalog.=) 1
                    AND pg_catalog.cardinality(vector) OPERATOR(pg_catalog.=) dims AND %s
                THEN
                    RETURN key;
                END IF;
                PERFORM pgvec._refuse(rel, tag, key, pgvec._raw(vector), dims);
                RETURN key;
            END $$ $f$, kind.column1, kind.column2);
    END LOOP;
END $do$;

CREATE OR REPLACE FUNCTION pgvec._maintain(rel oid, definition text, truncated boolean) RETURNS void
STRICT LANGUAGE plpython3u AS $python$ maintenance.writers.maintain(rel, definition, truncated) $python$;

-- Follows a TRUNCATE, or flushes. Its argument is the index's definition, which is how a dump carries the index.
CREATE OR REPLACE FUNCTION pgvec._upkeep() RETURNS trigger
SECURITY DEFINER SET search_path = pg_catalog, pg_temp LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgvec._maintain(TG_RELID, TG_ARGV[0], TG_OP = 'TRUNCATE');
    RETURN NULL;
END $$;
