-- As pgvec._hits, for a hybrid search. A rank is NULL where that side did not find the row.
CREATE TYPE pgvec._fused AS (
    scores pgvec._packed, ids pgvec._packed, keys text[], vector_ranks integer[], text_ranks integer[]
);

-- The body of a real[] datum with one axis and no NULLs. The check is what makes pgvec._reals safe to call.
CREATE DOMAIN pgvec._reals_body AS bytea CHECK (
    CASE WHEN length(VALUE) BETWEEN 24 AND 64020 THEN
        substr(VALUE, 1, 12) = decode('0100000000000000bc020000', 'hex')
        AND substr(VALUE, 15, 6) = decode('000001000000', 'hex')
        AND length(VALUE) = 20 + 4 * get_byte(VALUE, 12) + 1024 * get_byte(VALUE, 13)
    ELSE VALUE IS NULL END
);
