-- Gives all the overloads of a function one comment.
DO $$
DECLARE
    overload record;
BEGIN
    FOR overload IN
        SELECT p.oid::regprocedure AS signature, c.comment FROM pg_proc p JOIN (VALUES
            ('l2_distance', 'Euclidean distance'),
            ('cosine_distance', '1 - cosine; NULL with a zero vector'),
            ('inner_product', 'Inner product, not negated'),
            ('l1_distance', 'Sum of absolute differences'),
            ('add', 'Sum of two vectors'),
            ('subtract', 'Difference of two vectors'),
            ('l2_normalize', 'The vector at unit length; zero stays zero'),
            ('norm', 'Euclidean length'),
            ('dims', 'Number of dimensions'),
            ('scale', 'The vector times a number'),
            ('_add_to_mean', 'The step of pgvec.mean'),
            ('mean', 'Mean of the vectors that are not NULL'),
            ('search', 'The k nearest rows, as keys and distances'),
            ('search_rows', 'The k nearest rows, whole'),
            ('search_batch', 'The k nearest rows to each row of a 2-D array'),
            ('neighbors', 'The k nearest other rows to each row'),
            ('explain', 'Runs a search, and tells how'),
            ('measure_recall', 'Recall and time at each effort'),
            ('tune', 'Calibrates an index on these queries from now on'),
            ('search_text', 'The k best rows by BM25'),
            ('search_hybrid', 'The k best rows by a vector search and a text search, fused by rank')
        ) c (name, comment) ON p.proname = c.name AND p.pronamespace = 'pgvec'::regnamespace
    LOOP
        EXECUTE format('COMMENT ON ROUTINE %s IS %L', overload.signature, overload.comment);
    END LOOP;
END $$;
