-- Why the last upkeep of this table failed; NULL once one has succeeded.
ALTER TABLE pgvec._indexes ADD COLUMN upkeep_error text;

-- A function's result cannot change, and users' views may depend on pgvec.indexes. So the view lets go of its function
-- until sql/ defines both again.
CREATE OR REPLACE VIEW pgvec.indexes AS SELECT * FROM jsonb_to_recordset('[]') AS nothing (
    name text, schema text, table_name regclass, column_name text, method text, chosen_method text, reason text,
    metric text, dims integer, recall float8, options jsonb, state text, rows bigint, dead_rows bigint, pending bigint,
    segments integer, bytes bigint, finger boolean
);
DROP FUNCTION IF EXISTS pgvec._describe();

ALTER TABLE pgvec._segments
    ADD COLUMN erase_by timestamptz,    -- when it is rewritten for its dead rows, however few; NULL if it has none
    ADD COLUMN tidy_after timestamptz;  -- until when it is not rewritten merely to have fewer segments
SELECT set_config('pgvec.own_write', 'on', true);
UPDATE pgvec._segments SET erase_by = now() + interval '1 day' WHERE live IS NOT NULL;

-- A serializable search reads dead rows of the log too, whose TOAST could be gone.
ALTER TABLE pgvec._changes ALTER key SET STORAGE MAIN;
