CREATE OR REPLACE FUNCTION pgvec._distance(a bytea, b bytea, metric text) RETURNS float8
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE plpython3u AS $python$ functions.arithmetic.distance(a, b, metric) $python$;

CREATE OR REPLACE FUNCTION pgvec._add(a bytea, b bytea, factor float8) RETURNS pgvec._reals_body
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE plpython3u AS $python$ functions.arithmetic.add(a, b, factor) $python$;

CREATE OR REPLACE FUNCTION pgvec._scale(a bytea, factor float8) RETURNS pgvec._reals_body
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE plpython3u AS $python$ functions.arithmetic.scale(a, factor) $python$;

CREATE OR REPLACE FUNCTION pgvec._normalize(a bytea) RETURNS pgvec._reals_body
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE plpython3u AS $python$ functions.arithmetic.normalize(a) $python$;

CREATE OR REPLACE FUNCTION pgvec._norm(a bytea) RETURNS float8
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE plpython3u AS $python$ functions.arithmetic.norm(a) $python$;

CREATE OR REPLACE FUNCTION pgvec._dims(a bytea) RETURNS integer
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE plpython3u AS $python$ functions.arithmetic.dims(a) $python$;

CREATE OR REPLACE FUNCTION pgvec._accumulate(sums bytea, a bytea) RETURNS bytea
IMMUTABLE PARALLEL SAFE LANGUAGE plpython3u AS $python$ functions.arithmetic.accumulate(sums, a) $python$;

CREATE OR REPLACE FUNCTION pgvec._mean(sums bytea) RETURNS real[]
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE plpython3u AS $python$ functions.arithmetic.mean(sums) $python$;

-- Each vector argument comes twice: as any type, and as text so that a bare literal has a type.
DO $$
DECLARE
    a text;
    b text;
    f record;
    template constant text := 'CREATE OR REPLACE FUNCTION pgvec.%1$I(%2$s) RETURNS %3$s IMMUTABLE PARALLEL SAFE LANGUAGE sql
        AS %4$L; COMMENT ON FUNCTION pgvec.%1$I(%2$s) IS %5$L';
BEGIN
    FOREACH a IN ARRAY ARRAY['anyelement', 'text'] LOOP
        FOREACH b IN ARRAY ARRAY['anycompatible', 'text'] LOOP
            FOR f IN VALUES
                ('l2_distance', 'float8', '_distance', '''l2''', 'Euclidean distance'),
                ('cosine_distance', 'float8', '_distance', '''cosine''', '1 - cosine; NULL with a zero vector'),
                ('inner_product', 'float8', '_distance', '''ip''', 'Inner product, not negated'),
                ('l1_distance', 'float8', '_distance', '''l1''', 'Sum of absolute differences'),
                ('add', 'real[]', '_add', '1', 'Sum of two vectors'),
                ('subtract', 'real[]', '_add', '-1', 'Difference of two vectors')
            LOOP
                EXECUTE format(template, f.column1, format('a %s, b %s', a, b), f.column2,
                    format('SELECT %s(pgvec.%s(pgvec._datum(a), pgvec._datum(b), %s))',
                        CASE f.column2 WHEN 'real[]' THEN 'pgvec._reals' END, f.column3, f.column4), f.column5);
            END LOOP;
        END LOOP;
        FOR f IN VALUES
            ('l2_normalize', '', 'real[]', '_normalize(pgvec._datum(a))', 'The vector at unit length; zero stays zero'),
            ('norm', '', 'float8', '_norm(pgvec._datum(a))', 'Euclidean length'),
            ('dims', '', 'integer', '_dims(pgvec._datum(a))', 'Number of dimensions'),
            ('scale', ', factor float8', 'real[]', '_scale(pgvec._datum(a), factor)', 'The vector times a number'),
            ('_add_to_mean', '', 'bytea', '_accumulate(sums, pgvec._datum(a))', 'The step of pgvec.mean')
        LOOP
            EXECUTE format(template, f.column1,
                concat(CASE f.column1 WHEN '_add_to_mean' THEN 'sums bytea, ' END, 'a ', a, f.column2),
                f.column3,
                format('SELECT %s(pgvec.%s)', CASE f.column3 WHEN 'real[]' THEN 'pgvec._reals' END, f.column4), f.column5);
        END LOOP;
        EXECUTE format('CREATE OR REPLACE AGGREGATE pgvec.mean(%1$s)
            (SFUNC = pgvec._add_to_mean, STYPE = bytea, FINALFUNC = pgvec._mean, PARALLEL = SAFE);
            COMMENT ON AGGREGATE pgvec.mean(%1$s) IS ''Mean of the vectors that are not NULL''', a);
    END LOOP;
END $$;
