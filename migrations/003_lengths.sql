-- Changes whenever an emptied index gives up its length, so that connections forget the lengths that they remember.
CREATE SEQUENCE pgvec._length_epoch;

DROP FUNCTION IF EXISTS pgvec._parameter_types(text, text), pgvec._plan(text, text[]);
