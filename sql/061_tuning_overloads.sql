-- Queries come as any type, and as text so that a bare literal, or no argument at all, has one.

CREATE OR REPLACE FUNCTION pgvec.measure_recall(index text, queries anycompatible, k integer DEFAULT 10)
RETURNS TABLE (effort integer, recall float8, scanned float8, milliseconds float8, is_default boolean)
STABLE LANGUAGE sql AS $$
    SELECT * FROM pgvec._measure_recall(index, pgvec._datum(queries), k)
$$;

CREATE OR REPLACE FUNCTION pgvec.measure_recall(index text, queries text DEFAULT NULL, k integer DEFAULT 10)
RETURNS TABLE (effort integer, recall float8, scanned float8, milliseconds float8, is_default boolean)
STABLE LANGUAGE sql AS $$
    SELECT * FROM pgvec._measure_recall(index, pgvec._datum(queries), k)
$$;

CREATE OR REPLACE FUNCTION pgvec.tune(index text, queries anycompatible, k integer DEFAULT 10)
RETURNS TABLE (effort integer, recall float8, scanned float8, milliseconds float8, is_default boolean)
LANGUAGE sql AS $$
    SELECT pgvec._tune(index, pgvec._datum(queries));
    SELECT * FROM pgvec._measure_recall(index, pgvec._datum(queries), k)
$$;

CREATE OR REPLACE FUNCTION pgvec.tune(index text, queries text DEFAULT NULL, k integer DEFAULT 10)
RETURNS TABLE (effort integer, recall float8, scanned float8, milliseconds float8, is_default boolean)
LANGUAGE sql AS $$
    SELECT pgvec._tune(index, pgvec._datum(queries));
    SELECT * FROM pgvec._measure_recall(index, pgvec._datum(queries), k)
$$;
