-- As pgvec._hits, for a hybrid search. A rank is NULL where that side did not find the row.
CREATE TYPE pgvec._fused AS (ids bigint[], keys text[], scores bigint[], vector_ranks integer[], text_ranks integer[]);
