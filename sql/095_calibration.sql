-- An update calibrates the segments that version 0.1.0 stored. Until that is done, searches scan them.
DO $$
BEGIN
    IF EXISTS (SELECT FROM pgvec._segments WHERE header::jsonb ? 'curve')
        OR EXISTS (SELECT FROM pgvec._indexes WHERE samples IS NOT NULL)
    THEN
        PERFORM pgvec._calibrate_stored();
    END IF;
EXCEPTION WHEN data_corrupted THEN
    RAISE WARNING 'pgvec: the indexes could not be calibrated anew, so their searches are exact and slow'
        USING DETAIL = SQLERRM, HINT = 'Run pgvec.optimize on each.';
END $$;
