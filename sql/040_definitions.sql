-- create_index calls this, since searches read snapshots straight from the backend's memory.
CREATE OR REPLACE FUNCTION pgvec._check_snapshot_layout() RETURNS void
STABLE LANGUAGE plpython3u AS $python$ ddl.definitions.check_snapshot_layout() $python$;

CREATE OR REPLACE FUNCTION pgvec.create_index(
    table_name regclass, column_name text, method text DEFAULT 'auto', metric text DEFAULT 'cosine',
    name text DEFAULT NULL, dims integer DEFAULT NULL, recall float8 DEFAULT 0.95, options jsonb DEFAULT NULL,
    build boolean DEFAULT true, if_not_exists boolean DEFAULT false, filter_columns text[] DEFAULT NULL
) RETURNS text LANGUAGE plpython3u AS $python$
    ddl.definitions.create_index(
        table_name, column_name, method, metric, name, dims, recall, options, build, if_not_exists, filter_columns)
$python$;
COMMENT ON FUNCTION pgvec.create_index IS 'Indexes a column, and returns the index''s name';

CREATE OR REPLACE FUNCTION pgvec.alter_index(index text, recall float8 DEFAULT NULL, name text DEFAULT NULL) RETURNS text
LANGUAGE plpython3u AS $python$ ddl.definitions.alter_index(index, recall, name) $python$;
COMMENT ON FUNCTION pgvec.alter_index IS 'Changes an index''s default recall or its name, with no build';

CREATE OR REPLACE FUNCTION pgvec.drop_index(index text, if_exists boolean DEFAULT false) RETURNS void
LANGUAGE plpython3u AS $python$ ddl.definitions.drop_index(index, if_exists) $python$;
COMMENT ON FUNCTION pgvec.drop_index IS 'Removes an index';

CREATE OR REPLACE FUNCTION pgvec.optimize(index text, rebuild boolean DEFAULT false) RETURNS void
LANGUAGE plpython3u AS $python$ maintenance.rebuild.optimize(index, rebuild) $python$;
COMMENT ON FUNCTION pgvec.optimize IS 'Builds an index, or merges it whole; blocks neither readers nor writers';

CREATE OR REPLACE FUNCTION pgvec._reconcile(tables oid[], event text) RETURNS void
STRICT LANGUAGE plpython3u AS $python$ ddl.reconcile.after_ddl(tables, event) $python$;

CREATE OR REPLACE FUNCTION pgvec._require_current_snapshot(tables oid[]) RETURNS void
STABLE LANGUAGE plpython3u AS $python$ catalog.old_snapshots.compare(tables) $python$;

-- Returns those of these tables, their parents and their partitions that have a trigger or a record of an index.
-- For most DDL that is NULL, so Python is never started.
CREATE OR REPLACE FUNCTION pgvec._concerned(tables oid[]) RETURNS oid[]
STRICT SET search_path = pg_catalog, pg_temp SET jit = off LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_depend WHERE refclassid = 'pg_proc'::regclass AND refobjid = 'pgvec._upkeep'::regproc)
        AND NOT EXISTS (SELECT FROM pgvec._indexes)
    THEN
        RETURN NULL;
    END IF;
    RETURN (
        WITH RECURSIVE
            below(rel) AS (SELECT unnest(tables) UNION SELECT inhrelid FROM pg_inherits JOIN below ON inhparent = rel),
            above(rel) AS (SELECT unnest(tables) UNION SELECT inhparent FROM pg_inherits JOIN above ON inhrelid = rel),
            family(rel) AS (
                TABLE below UNION TABLE above
                UNION SELECT p.rel::oid FROM above JOIN pgvec._indexes r ON r.rel = above.rel::regclass
                    JOIN pgvec._indexes p ON p.root = r.id
                    WHERE NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = p.rel)
                        OR NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = p.rel AND tgparentid <> 0)
            )
        SELECT array_agg(rel) FROM family f
        WHERE EXISTS (SELECT FROM pg_trigger WHERE tgrelid = f.rel AND tgfoid = 'pgvec._upkeep'::regproc)
            OR EXISTS (SELECT FROM pgvec._indexes i WHERE i.rel = f.rel::regclass)
    );
END $$;

-- Refuses an index's trigger from any role but the table's owner.
-- It runs as the role that made the trigger, and so uses nothing that needs a privilege.
CREATE OR REPLACE FUNCTION pgvec._after_create_trigger() RETURNS event_trigger
SET search_path = pg_catalog, pg_temp LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (
        SELECT FROM pg_event_trigger_ddl_commands() d
        JOIN pg_trigger t ON d.classid = 'pg_trigger'::regclass AND t.oid = d.objid
        JOIN pg_proc p ON p.oid = t.tgfoid JOIN pg_class c ON c.oid = t.tgrelid
        WHERE p.proname = '_upkeep' AND p.pronamespace = 'pgvec'::regnamespace AND NOT pg_has_role(c.relowner, 'USAGE')
    ) THEN
        RAISE insufficient_privilege USING MESSAGE = 'pgvec: only the owner of a table may index it';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgvec._after_ddl() RETURNS event_trigger
SECURITY DEFINER SET search_path = pg_catalog, pg_temp LANGUAGE plpgsql AS $$
DECLARE
    tables oid[];
BEGIN
    IF TG_EVENT = 'table_rewrite' THEN
        tables := ARRAY[pg_event_trigger_table_rewrite_oid()];
    ELSIF TG_EVENT = 'sql_drop' THEN
        IF EXISTS (SELECT FROM pg_event_trigger_dropped_objects() WHERE schema_name = 'pgvec') THEN
            RETURN;
        END IF;
        SELECT array_agg(CASE d.classid WHEN 'pg_class'::regclass THEN d.objid
            ELSE to_regclass(format('%I.%I', d.address_names[1], d.address_names[2]))::oid END) INTO tables
        FROM pg_event_trigger_dropped_objects() d
        WHERE d.object_type IN ('table', 'foreign table', 'table column', 'trigger', 'table constraint');
    ELSE
        SELECT array_agg(coalesce(t.tgrelid, d.objid)) INTO tables
        FROM pg_event_trigger_ddl_commands() d
        LEFT JOIN pg_trigger t ON d.classid = 'pg_trigger'::regclass AND t.oid = d.objid
        WHERE d.classid IN ('pg_class'::regclass, 'pg_trigger'::regclass);
    END IF;
    PERFORM pgvec._reconcile(pgvec._concerned(tables), TG_EVENT);
    IF tables IS NOT NULL AND current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        PERFORM pgvec._require_current_snapshot(tables);
    END IF;
END $$;

-- Returns the labels of the enums that keys are made of.
CREATE OR REPLACE FUNCTION pgvec._key_labels() RETURNS jsonb
STABLE SET search_path = pg_catalog, pg_temp SET jit = off LANGUAGE sql AS $$
    SELECT coalesce(jsonb_object_agg(oid, enumlabel), '{}') FROM pg_enum WHERE enumtypid IN (
        SELECT pgvec._types_within(array_agg(atttypid))
        FROM pgvec._indexes JOIN pg_attribute ON attrelid = rel AND attnum = ANY (columns[2:])
    )
$$;

-- Refuses to rename such a label. Segments hold keys as text, which that would change with no trigger fired.
CREATE OR REPLACE FUNCTION pgvec._around_alter_type() RETURNS event_trigger
SECURITY DEFINER SET search_path = pg_catalog, pg_temp LANGUAGE plpgsql AS $$
BEGIN
    IF TG_EVENT = 'ddl_command_start' THEN
        IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
            PERFORM pgvec._require_current_snapshot(NULL);
        END IF;
        PERFORM set_config('pgvec.key_labels', pgvec._key_labels()::text, true);
    ELSIF EXISTS (
        SELECT FROM jsonb_each_text(current_setting('pgvec.key_labels')::jsonb)
        JOIN pg_enum ON oid = key::oid AND enumlabel <> value
    ) THEN
        RAISE dependent_objects_still_exist USING MESSAGE = 'pgvec: the key of an index has this type',
            HINT = 'Drop the index first with pgvec.drop_index, and create it again afterwards.';
    END IF;
END $$;

DROP EVENT TRIGGER IF EXISTS pgvec_type_start;
DROP EVENT TRIGGER IF EXISTS pgvec_type_end;
DROP EVENT TRIGGER IF EXISTS pgvec_ddl;
DROP EVENT TRIGGER IF EXISTS pgvec_drop;
DROP EVENT TRIGGER IF EXISTS pgvec_rewrite;
DROP EVENT TRIGGER IF EXISTS pgvec_create_trigger;
-- Event triggers fire in the order of their names.
CREATE EVENT TRIGGER pgvec_create_trigger ON ddl_command_end WHEN TAG IN ('CREATE TRIGGER', 'CREATE SCHEMA')
EXECUTE FUNCTION pgvec._after_create_trigger();
CREATE EVENT TRIGGER pgvec_ddl ON ddl_command_end WHEN TAG IN (
    'CREATE TRIGGER', 'ALTER TABLE', 'ALTER FOREIGN TABLE', 'CREATE TABLE', 'CREATE FOREIGN TABLE', 'CREATE SCHEMA'
) EXECUTE FUNCTION pgvec._after_ddl();
CREATE EVENT TRIGGER pgvec_drop ON sql_drop EXECUTE FUNCTION pgvec._after_ddl();
CREATE EVENT TRIGGER pgvec_rewrite ON table_rewrite EXECUTE FUNCTION pgvec._after_ddl();
CREATE EVENT TRIGGER pgvec_type_start ON ddl_command_start WHEN TAG IN ('ALTER TYPE')
EXECUTE FUNCTION pgvec._around_alter_type();
CREATE EVENT TRIGGER pgvec_type_end ON ddl_command_end WHEN TAG IN ('ALTER TYPE')
EXECUTE FUNCTION pgvec._around_alter_type();
ALTER EVENT TRIGGER pgvec_type_start ENABLE ALWAYS;
ALTER EVENT TRIGGER pgvec_type_end ENABLE ALWAYS;
ALTER EVENT TRIGGER pgvec_create_trigger ENABLE ALWAYS;
ALTER EVENT TRIGGER pgvec_ddl ENABLE ALWAYS;
ALTER EVENT TRIGGER pgvec_drop ENABLE ALWAYS;
ALTER EVENT TRIGGER pgvec_rewrite ENABLE ALWAYS;
