CREATE OR REPLACE FUNCTION pgvec.hnsw_edges(index text)
RETURNS TABLE (segment integer, level integer, id text, neighbor_id text)
STABLE LANGUAGE plpython3u AS $python$ admin.structures.hnsw_edges(index) $python$;
COMMENT ON FUNCTION pgvec.hnsw_edges IS 'The links of an index''s graphs';

CREATE OR REPLACE FUNCTION pgvec.ivf_lists(index text)
RETURNS TABLE (segment integer, list integer, size integer, centroid real[], ids text[])
STABLE LANGUAGE plpython3u AS $python$ admin.structures.ivf_lists(index) $python$;
COMMENT ON FUNCTION pgvec.ivf_lists IS 'The lists of an index''s inverted files';

CREATE OR REPLACE FUNCTION pgvec.lsh_buckets(index text)
RETURNS TABLE (segment integer, table_no integer, bucket integer, size integer, ids text[])
STABLE LANGUAGE plpython3u AS $python$ admin.structures.lsh_buckets(index) $python$;
COMMENT ON FUNCTION pgvec.lsh_buckets IS 'The buckets of an index''s hash tables';

CREATE OR REPLACE FUNCTION pgvec.tree_nodes(index text)
RETURNS TABLE (
    segment integer, tree integer, node integer, parent integer, depth integer, size integer,
    axis integer, normal real[], split float8, center real[], radius float8, ids text[]
)
STABLE LANGUAGE plpython3u AS $python$ admin.structures.tree_nodes(index) $python$;
COMMENT ON FUNCTION pgvec.tree_nodes IS 'The nodes of an index''s k-d trees, ball trees or forests';
