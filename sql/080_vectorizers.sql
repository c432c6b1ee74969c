-- The body of a jsonb datum; see pgvec._raw.
CREATE OR REPLACE FUNCTION pgvec._raw_counts(jsonb) RETURNS bytea
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE internal AS 'float8abs';

CREATE OR REPLACE FUNCTION pgvec._project(indices bytea, weights bytea, dims integer) RETURNS pgvec._reals_body
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE plpython3u AS $python$ functions.projection.project(indices, weights, dims) $python$;

CREATE OR REPLACE FUNCTION pgvec.project(indices bigint[], weights real[], dims integer) RETURNS real[]
IMMUTABLE PARALLEL SAFE LANGUAGE sql AS $$
    SELECT pgvec._reals(pgvec._project(pgvec._raw(indices), pgvec._raw(weights), dims))
$$;
COMMENT ON FUNCTION pgvec.project IS 'A dense random projection of a sparse vector';

CREATE OR REPLACE FUNCTION pgvec.min_dims(rows bigint, epsilon float8 DEFAULT 0.1) RETURNS integer
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE plpython3u AS $python$ functions.projection.min_dims(rows, epsilon) $python$;
COMMENT ON FUNCTION pgvec.min_dims IS 'The size of projection that keeps squared distances within 1 +- epsilon';

CREATE OR REPLACE FUNCTION pgvec.create_vectorizer(
    name text, table_name regclass DEFAULT NULL, column_name text DEFAULT NULL, weighting text DEFAULT NULL,
    dims integer DEFAULT 1024, options jsonb DEFAULT NULL
) RETURNS text LANGUAGE plpython3u AS $python$
    functions.vectorizer_ddl.create_vectorizer(name, table_name, column_name, weighting, dims, options)
$python$;
COMMENT ON FUNCTION pgvec.create_vectorizer IS 'Makes a vectorizer, fitted to a column if one is given';

CREATE OR REPLACE FUNCTION pgvec.drop_vectorizer(name text, if_exists boolean DEFAULT false) RETURNS void
LANGUAGE plpython3u AS $python$ functions.vectorizer_ddl.drop_vectorizer(name, if_exists) $python$;
COMMENT ON FUNCTION pgvec.drop_vectorizer IS 'Removes a vectorizer';

CREATE OR REPLACE FUNCTION pgvec._vectorize_text(name text, body text, query boolean) RETURNS pgvec._reals_body
STABLE STRICT LANGUAGE plpython3u AS $python$ functions.vectorizers.from_text(name, body, query) $python$;

CREATE OR REPLACE FUNCTION pgvec._vectorize_counts(name text, counts bytea, query boolean) RETURNS pgvec._reals_body
STABLE STRICT LANGUAGE plpython3u AS $python$ functions.vectorizers.from_counts(name, counts, query) $python$;

CREATE OR REPLACE FUNCTION pgvec.vectorize(name text, "text" text, query boolean DEFAULT false) RETURNS real[]
STABLE LANGUAGE sql AS $$ SELECT pgvec._reals(pgvec._vectorize_text(name, "text", query IS TRUE)) $$;
COMMENT ON FUNCTION pgvec.vectorize(text, text, boolean) IS 'The vector of a text; NULL if no word is left';

CREATE OR REPLACE FUNCTION pgvec.vectorize(name text, counts jsonb, query boolean DEFAULT false) RETURNS real[]
STABLE LANGUAGE sql AS $$ SELECT pgvec._reals(pgvec._vectorize_counts(name, pgvec._raw_counts(counts), query IS TRUE)) $$;
COMMENT ON FUNCTION pgvec.vectorize(text, jsonb, boolean) IS 'The vector of {feature: count}; NULL if no feature is left';

CREATE OR REPLACE FUNCTION pgvec._export_vectorizer(name text, OUT settings jsonb, OUT sketch bytea)
STABLE LANGUAGE plpython3u AS $python$ functions.vectorizers.export(name) $python$;

CREATE OR REPLACE FUNCTION pgvec._describe_vectorizers()
RETURNS TABLE (name text, schema text, owner text, stored_in regclass, settings jsonb)
STABLE ROWS 10 LANGUAGE plpython3u AS $python$ functions.vectorizer_ddl.describe() $python$;

CREATE OR REPLACE VIEW pgvec.vectorizers AS
SELECT name, schema, owner, settings ->> 'weighting' AS weighting,
    jsonb_path_query_first(settings, '$.dims ? (@ >= 1 && @ <= 16000)')::integer AS dims,
    settings ->> 'language' AS language, settings -> 'options' AS options,
    jsonb_path_query_first(settings, '$.statistics.records ? (@ >= 0 && @ < 1e18)')::bigint AS records, stored_in
FROM pgvec._describe_vectorizers();
COMMENT ON VIEW pgvec.vectorizers IS 'The vectorizers that the current role may use';
