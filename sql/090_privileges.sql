-- Every object gets its privileges here, so that none depends on ALTER DEFAULT PRIVILEGES.
DO $$
DECLARE
    -- These act on any index for whoever calls them, so only pgvec's own SECURITY DEFINER functions may.
    private constant name[] := '{_after_ddl, _around_alter_type, _calibrate_stored, _concerned, _key_labels,
        _latest_length, _maintain, _next_work, _note_read, _note_write, _reconcile, _refuse_key,
        _require_current_snapshot, _require_writer, _search_in_python, _wake, _work}';
    readable constant name[] := '{indexes, progress, vectorizers, _length_epoch}';
    object record;
    grantee text;
BEGIN
    FOR object IN
        WITH member AS (
            SELECT classid, objid FROM pg_depend WHERE refclassid = 'pg_extension'::regclass AND deptype = 'e'
                AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'pgvec')
        )
        SELECT format('ROUTINE %s', oid::regprocedure) AS name, proowner AS owner, proacl AS acl,
            CASE WHEN proname <> ALL (private) THEN 'EXECUTE' END AS for_everyone
        FROM member JOIN pg_proc ON classid = 'pg_proc'::regclass AND oid = objid
        UNION ALL
        SELECT format('TABLE %s', oid::regclass), relowner, relacl, CASE WHEN relname = ANY (readable) THEN 'SELECT' END
        FROM member JOIN pg_class ON classid = 'pg_class'::regclass AND oid = objid AND relkind IN ('r', 'v', 'S')
        UNION ALL
        SELECT format('TYPE %s', t.oid::regtype), typowner, typacl, 'USAGE'
        FROM member JOIN pg_type t ON classid = 'pg_type'::regclass AND t.oid = objid
        WHERE typtype = 'd' OR EXISTS (SELECT FROM pg_class WHERE oid = typrelid AND relkind = 'c')
        UNION ALL
        -- A role that could create objects here could put overloads in the way of pgvec's own functions.
        SELECT 'SCHEMA pgvec', nspowner, nspacl, 'USAGE' FROM pg_namespace WHERE nspname = 'pgvec'
    LOOP
        FOR grantee IN
            SELECT a.grantee::regrole::text FROM aclexplode(object.acl) a WHERE a.grantee NOT IN (0, object.owner)
            UNION SELECT 'PUBLIC'
        LOOP
            EXECUTE format('REVOKE ALL ON %s FROM %s CASCADE', object.name, grantee);
        END LOOP;
        IF object.for_everyone IS NOT NULL THEN
            EXECUTE format('GRANT %s ON %s TO PUBLIC', object.for_everyone, object.name);
        END IF;
    END LOOP;
END $$;
