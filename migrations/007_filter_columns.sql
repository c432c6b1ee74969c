-- Whether only filter columns of the row changed, so that its vector stays where it is.
ALTER TABLE pgvec._changes ADD COLUMN filter_only boolean;

-- JSON: the headers of the layers that hold the filter columns of the segment's rows, oldest first. A layer's bytes are
-- in pgvec._chunks, under its own id.
ALTER TABLE pgvec._segments ADD COLUMN layers text;

-- All the columns that the triggers read, those of filter columns too.
ALTER TABLE pgvec._indexes ADD COLUMN used_columns smallint[];

DROP FUNCTION IF EXISTS pgvec.create_index(regclass, text, text, text, text, integer, float8, jsonb, boolean, boolean);
