CREATE OR REPLACE FUNCTION pgvec._raw_words(tsvector) RETURNS bytea
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE internal AS 'float8abs';

-- A tsvector holds a megabyte, 255 positions of a word, and none past 16,383. A text that could reach one of those
-- limits is cut in two, between words where there are any, so that every count is exact.
CREATE OR REPLACE FUNCTION pgvec._long_words(config regconfig, body text) RETURNS bytea
STABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp LANGUAGE plpgsql AS $$
DECLARE
    words tsvector;
    cut integer;
    middle text;
BEGIN
    -- The parser's time is quadratic in a run of words joined by underscores, so a piece has few of those too.
    IF octet_length(body) <= 32768 AND octet_length(body) - octet_length(replace(body COLLATE "C", '_', '')) <= 500 THEN
        words := to_tsvector(config, body);
        IF octet_length(body) <= 500 OR NOT EXISTS (
            SELECT FROM unnest(words) WHERE cardinality(positions) >= 255 OR 16383 = ANY (positions)
        ) THEN
            RETURN pgvec._raw_words(words);
        END IF;
    END IF;
    cut := length(body) / 2;
    middle := substr(body, cut + 1, least(cut / 2, 4096));
    cut := cut + coalesce(
        nullif(strpos(middle COLLATE "C", '<'), 0) - 1,  -- before a tag, and so not inside one
        nullif(regexp_instr(middle COLLATE "C", '\s'), 0),
        regexp_instr(middle COLLATE "default", '[^[:alnum:]]')
    );
    RETURN pgvec._long_words(config, left(body, cut)) || pgvec._long_words(config, substr(body, cut + 1));
END $$;

-- The bodies of tsvectors, end to end, that together have a text's words. This is inlined.
CREATE OR REPLACE FUNCTION pgvec._words(config oid, body text) RETURNS bytea STABLE PARALLEL SAFE LANGUAGE sql AS $$
    SELECT CASE WHEN pg_catalog.octet_length(body) OPERATOR(pg_catalog.<=) 500
        THEN pgvec._raw_words(pg_catalog.to_tsvector(config::pg_catalog.regconfig, body))
        ELSE pgvec._long_words(config::pg_catalog.regconfig, body) END
$$;

CREATE OR REPLACE FUNCTION pgvec._search_text(
    index text, query text, key_type text, k integer, filter text, params text[]
) RETURNS pgvec._hits STABLE LANGUAGE plpython3u AS $python$
    query.text_search.search_text(index, query, key_type, k, filter, params)
$python$;

CREATE OR REPLACE FUNCTION pgvec._search_hybrid(
    index text, query bytea, text_index text, words text, key_type text, k integer, filter text, params text[],
    weight float8, max_distance float8, after_score float8, after_id text, recall float8
) RETURNS pgvec._fused STABLE LANGUAGE plpython3u AS $python$
    query.hybrid.search_hybrid(
        index, query, text_index, words, key_type, k, filter, params, weight, max_distance, after_score, after_id, recall
    )
$python$;

-- The overloads are those of pgvec.search.
DO $do$
DECLARE
    key record;
    query text;
    which constant text := 'k integer DEFAULT 10, filter text DEFAULT NULL, params text[] DEFAULT NULL';
    others constant text := 'integer, text, text[]';
BEGIN
    FOR key IN TABLE pgvec._key_types LOOP
        EXECUTE format($f$
            CREATE OR REPLACE FUNCTION pgvec.search_text(index text, "text" text, %1$s %2$s)
            RETURNS TABLE (id %3$s, score float8) STABLE ROWS 10 LANGUAGE sql AS $$
                SELECT %4$s, OPERATOR(pg_catalog.-) pg_catalog.unnest(pgvec._floats((h).distances))
                FROM (SELECT pgvec._search_text(index, "text", %5$s, k, filter, params) h OFFSET 0) s
            $$;
            COMMENT ON FUNCTION pgvec.search_text(text, text, %1$s %6$s) IS 'The k best rows by BM25'
        $f$, key.argument, which, key.type, key.hits, key.asked, others);
        FOREACH query IN ARRAY ARRAY['anycompatible', 'text'] LOOP
            EXECUTE format($f$
                CREATE OR REPLACE FUNCTION pgvec.search_hybrid(index text, query %7$s, text_index text, "text" text,
                    %1$s %2$s, weight float8 DEFAULT 0.5, max_distance float8 DEFAULT NULL,
                    after_score float8 DEFAULT NULL, after_id %3$s DEFAULT NULL, recall float8 DEFAULT NULL)
                RETURNS TABLE (id %3$s, score float8, vector_rank integer, text_rank integer, distance float8,
                    text_score float8)
                STABLE ROWS 10 LANGUAGE sql AS $$
                    SELECT %4$s, pg_catalog.unnest(pgvec._floats(h.scores)), pg_catalog.unnest(h.vector_ranks),
                        pg_catalog.unnest(h.text_ranks), pg_catalog.unnest(h.distances),
                        pg_catalog.unnest(h.text_scores)
                    FROM pgvec._search_hybrid(index, pgvec._datum(query), text_index, "text", %5$s, k, filter, params,
                        weight, max_distance, after_score, after_id::pg_catalog.text, recall) h
                $$;
                COMMENT ON FUNCTION pgvec.search_hybrid(text, %7$s, text, text, %1$s %6$s, float8, float8, float8,
                    %3$s, float8)
                IS 'The k best rows by a vector search and a text search, fused by rank'
            $f$, key.argument, which, key.type, key.hits, key.asked, others, query);
        END LOOP;
    END LOOP;
END $do$;
