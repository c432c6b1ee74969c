CREATE OR REPLACE FUNCTION pgvec._describe() RETURNS TABLE (
    name text, schema text, table_name regclass, column_name text, method text, chosen_method text, reason text,
    metric text, dims integer, recall float8, options jsonb, state text, rows bigint, dead_rows bigint, pending bigint,
    segments integer, bytes bigint, finger boolean, searches bigint, table_scans bigint, last_upkeep timestamptz,
    upkeep_error text, filter_columns text[]
) STABLE ROWS 10 LANGUAGE plpython3u AS $python$ admin.inspection.describe() $python$;

CREATE OR REPLACE VIEW pgvec.indexes AS SELECT * FROM pgvec._describe();
COMMENT ON VIEW pgvec.indexes IS 'The indexes that the current role may search; only owners and pg_monitor see the counts';

CREATE OR REPLACE FUNCTION pgvec._progress() RETURNS TABLE (pid integer, index text, phase text, done bigint, total bigint)
ROWS 1 LANGUAGE plpython3u AS $python$ storage.progress.report() $python$;

CREATE OR REPLACE VIEW pgvec.progress AS SELECT * FROM pgvec._progress();
COMMENT ON VIEW pgvec.progress IS 'The builds now running on tables that the current role owns, or on any for pg_monitor';

CREATE OR REPLACE FUNCTION pgvec.check(index text) RETURNS TABLE (fault text, detail text)
STABLE LANGUAGE plpython3u AS $python$ admin.verification.check(index) $python$;
COMMENT ON FUNCTION pgvec.check IS 'Compares an index with its table, and returns a row for each fault';

CREATE OR REPLACE FUNCTION pgvec.prewarm(index text) RETURNS bigint
STABLE LANGUAGE plpython3u AS $python$ admin.inspection.prewarm(index) $python$;
COMMENT ON FUNCTION pgvec.prewarm IS 'Reads an index into memory for the whole server, and returns its size in bytes';

CREATE OR REPLACE FUNCTION pgvec._measure_recall(index text, queries bytea, k integer)
RETURNS TABLE (effort integer, recall float8, scanned float8, milliseconds float8, is_default boolean)
STABLE LANGUAGE plpython3u AS $python$ admin.tuning.measure_recall(index, queries, k) $python$;

CREATE OR REPLACE FUNCTION pgvec._tune(index text, queries bytea) RETURNS void
LANGUAGE plpython3u AS $python$ admin.tuning.tune(index, queries) $python$;

CREATE OR REPLACE FUNCTION pgvec._calibrate_stored() RETURNS void
LANGUAGE plpython3u AS $python$ admin.tuning.calibrate_stored() $python$;
