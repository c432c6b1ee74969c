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
