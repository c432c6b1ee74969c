-- The overloads that take `group_by`.
--
-- Each is a plain overload with more arguments at its end, and with a domain as the type of `index`. PostgreSQL prefers
-- text to a domain over it, so a call that fits a plain overload goes there. A required `group_by` would have to follow
-- the query, where it would capture a `key_type`, or a `k` that is sent with no type.

CREATE OR REPLACE FUNCTION pgvec._search_groups(
    index text, query bytea, key_type text, k integer, filter text, params text[], max_distance float8,
    after_distance float8, after_id text, recall float8, options jsonb, group_by text, per_group integer
) RETURNS pgvec._hits STABLE LANGUAGE plpython3u AS $python$
    query.grouped.search(
        index, query, key_type, k, filter, params, max_distance, after_distance, after_id, recall, options, group_by,
        per_group
    )
$python$;

CREATE OR REPLACE FUNCTION pgvec._search_text_groups(
    index text, query text, key_type text, k integer, filter text, params text[], group_by text, per_group integer
) RETURNS pgvec._hits STABLE LANGUAGE plpython3u AS $python$
    query.grouped.search_text(index, query, key_type, k, filter, params, group_by, per_group)
$python$;

CREATE OR REPLACE FUNCTION pgvec._search_hybrid_groups(
    index text, query bytea, text_index text, words text, key_type text, k integer, filter text, params text[],
    weight float8, max_distance float8, after_score float8, after_id text, recall float8, group_by text,
    per_group integer
) RETURNS pgvec._fused STABLE LANGUAGE plpython3u AS $python$
    query.grouped_hybrid.search_hybrid(
        index, query, text_index, words, key_type, k, filter, params, weight, max_distance, after_score, after_id,
        recall, group_by, per_group
    )
$python$;

-- NULL for `words` and an index of vectors, whose query is then read as one.
CREATE OR REPLACE FUNCTION pgvec._explain_groups(
    index text, query bytea, words text, k integer, filter text, params text[], max_distance float8,
    after_distance float8, after_id text, recall float8, options jsonb, group_by text, per_group integer
) RETURNS jsonb STABLE LANGUAGE plpython3u AS $python$
    query.grouped.explain(
        index, query, words, k, filter, params, max_distance, after_distance, after_id, recall, options, group_by,
        per_group
    )
$python$;

DO $do$
DECLARE
    by_group constant text := 'group_by text DEFAULT NULL, per_group integer DEFAULT 1';
    filtering constant text := 'k integer DEFAULT 10, filter text DEFAULT NULL, params text[] DEFAULT NULL';
    key record;
    query_type text;
BEGIN
    FOR key IN
        SELECT type, ids, CASE WHEN is_given THEN format('key_type %s,', type) END AS parameter,
            format(CASE WHEN is_given THEN 'CASE WHEN key_type IS NULL THEN %L END' ELSE '%L' END, type) AS asked
        FROM (VALUES
            ('bigint', false, 'pg_catalog.unnest(pgvec._integers(h.ids))'),
            ('bigint', true, 'pg_catalog.unnest(pgvec._integers(h.ids))'),
            ('uuid', true, 'pg_catalog.unnest(h.keys)::pg_catalog.uuid'),
            ('text', true, 'pg_catalog.unnest(h.keys)')
        ) form (type, is_given, ids)
    LOOP
        EXECUTE format($f$
            CREATE OR REPLACE FUNCTION pgvec.search_text(index pgvec._index_name, "text" text, %1$s %2$s, %3$s)
            RETURNS TABLE (id %4$s, score float8) STABLE ROWS 10 LANGUAGE sql AS $$
                SELECT %5$s, OPERATOR(pg_catalog.-) pg_catalog.unnest(pgvec._floats(h.distances))
                FROM pgvec._search_text_groups(index, "text", %6$s, k, filter, params, group_by, per_group) h
            $$ $f$, key.parameter, filtering, by_group, key.type, key.ids, key.asked);

        FOREACH query_type IN ARRAY '{anycompatible, text}'::text[] LOOP
            EXECUTE format($f$
                CREATE OR REPLACE FUNCTION pgvec.search(
                    index pgvec._index_name, query %7$s, %1$s %2$s, max_distance float8 DEFAULT NULL,
                    after_distance float8 DEFAULT NULL, after_id %4$s DEFAULT NULL, recall float8 DEFAULT NULL,
                    options jsonb DEFAULT NULL, %3$s
                ) RETURNS TABLE (id %4$s, distance float8) STABLE ROWS 10 LANGUAGE sql AS $$
                    SELECT %5$s, pg_catalog.unnest(pgvec._floats(h.distances))
                    FROM pgvec._search_groups(index, pgvec._datum(query), %6$s, k, filter, params, max_distance,
                        after_distance, after_id::pg_catalog.text, recall, options, group_by, per_group) h
                $$;

                CREATE OR REPLACE FUNCTION pgvec.search_hybrid(
                    index pgvec._index_name, query %7$s, text_index text, "text" text, %1$s %2$s,
                    weight float8 DEFAULT 0.5, max_distance float8 DEFAULT NULL, after_score float8 DEFAULT NULL,
                    after_id %4$s DEFAULT NULL, recall float8 DEFAULT NULL, %3$s
                ) RETURNS TABLE (
                    id %4$s, score float8, vector_rank integer, text_rank integer, distance float8, text_score float8
                ) STABLE ROWS 10 LANGUAGE sql AS $$
                    SELECT %5$s, pg_catalog.unnest(pgvec._floats(h.scores)), pg_catalog.unnest(h.vector_ranks),
                        pg_catalog.unnest(h.text_ranks), pg_catalog.unnest(h.distances), pg_catalog.unnest(h.text_scores)
                    FROM pgvec._search_hybrid_groups(index, pgvec._datum(query), text_index, "text", %6$s, k, filter,
                        params, weight, max_distance, after_score, after_id::pg_catalog.text, recall, group_by,
                        per_group) h
                $$ $f$, key.parameter, filtering, by_group, key.type, key.ids, key.asked, query_type);
        END LOOP;
    END LOOP;

    FOREACH query_type IN ARRAY '{anycompatible, text}'::text[] LOOP
        EXECUTE format($f$
            CREATE OR REPLACE FUNCTION pgvec.search_rows(row_type anyelement, %1$s)
            RETURNS TABLE (item anyelement, distance float8) STABLE ROWS 10 LANGUAGE plpgsql AS $$
            DECLARE
                statement constant pg_catalog.text := pgvec._row_statement(index, pg_catalog.pg_typeof(row_type));
                h constant pgvec._hits := pgvec._search_groups(index, pgvec._datum(query), 'any', %2$s);
            BEGIN
                RETURN QUERY EXECUTE statement USING pgvec._integers(h.ids), h.keys, pgvec._floats(h.distances);
            END
            $$;

            CREATE OR REPLACE FUNCTION pgvec.explain(%1$s) RETURNS jsonb STABLE LANGUAGE sql AS $$
                SELECT coalesce(
                    CASE WHEN %3$L THEN pgvec._explain_groups(index, NULL, query::pg_catalog.text, %2$s) END,
                    pgvec._explain_groups(index, pgvec._datum(query), NULL, %2$s)
                )
            $$ $f$,
            format('index pgvec._index_name, query %s, %s, max_distance float8 DEFAULT NULL,
                after_distance float8 DEFAULT NULL, after_id text DEFAULT NULL, recall float8 DEFAULT NULL,
                options jsonb DEFAULT NULL, %s', query_type, filtering, by_group),
            'k, filter, params, max_distance, after_distance, after_id, recall, options, group_by, per_group',
            query_type = 'text');
    END LOOP;
END $do$;
