-- The type of `index` in the overloads that take `group_by`: see sql/072_grouped_overloads.sql.
CREATE DOMAIN pgvec._index_name AS text;
