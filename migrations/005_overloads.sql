DROP VIEW IF EXISTS pgvec._key_types;
