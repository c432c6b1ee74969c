-- Each vector argument comes twice: as any type, and as text so that a bare literal has a type.

CREATE OR REPLACE FUNCTION pgvec.l2_distance(a anyelement, b anycompatible) RETURNS float8
IMMUTABLE PARALLEL SAFE LANGUAGE sql AS $$ SELECT pgvec._distance(pgvec._datum(a), pgvec._datum(b), 'l2') $$;
CREATE OR REPLACE FUNCTION pgvec.l2_distance(a anyelement, b text) RETURNS float8
IMMUTABLE PARALLEL SAFE LANGUAGE sql AS $$ SELECT pgvec._distance(pgvec._datum(a), pgvec._datum(b), 'l2') $$;
CREATE OR REPLACE FUNCTION pgvec.l2_distance(a text, b anycompatible) RETURNS float8
IMMUTABLE PARALLEL SAFE LANGUAGE sql AS $$ SELECT pgvec._distance(pgvec._datum(a), pgvec._datum(b), 'l2') $$;
CREATE OR REPLACE FUNCTION pgvec.l2_distance(a text, b text) RETURNS float8
IMMUTABLE PARALLEL SAFE LANGUAGE sql AS $$ SELECT pgvec._distance(pgvec._datum(a), pgvec._datum(b), 'l2') $$;

CREATE OR REPLACE FUNCTION pgvec.cosine_distance(a anyelement, b anycompatible) RETURNS float8
IMMUTABLE PARALLEL SAFE LANGUAGE sql AS $$ SELECT pgvec._distance(pgvec._datum(a), pgvec._datum(b), 'cosine') $$;
CREATE OR REPLACE FUNCTION pgvec.cosine_distance(a anyelement, b text) RETURNS float8
IMMUTABLE PARALLEL SAFE LANGUAGE sql AS $$ SELECT pgvec._distance(pgvec._datum(a), pgvec._datum(b), 'cosine') $$;
CREATE OR REPLACE FUNCTION pgvec.cosine_distance(a text, b anycompatible) RETURNS float8
IMMUTABLE PARALLEL SAFE LANGUAGE sql AS $$ SELECT pgvec._distance(pgvec._datum(a), pgvec._datum(b), 'cosine') $$;
CREATE OR REPLACE FUNCTION pgvec.cosine_distance(a text, b text) RETURNS float8
IMMUTABLE PARALLEL SAFE LANGUAGE sql AS $$ SELECT pgvec._distance(pgvec._datum(a), pgvec._datum(b), 'cosine') $$;

CREATE OR REPLACE FUNCTION pgvec.inner_product(a anyelement, b anycompatible) RETURNS float8
IMMUTABLE PARALLEL SAFE LANGUAGE sql AS $$ SELECT pgvec._distance(pgvec._datum(a), pgvec._datum(b), 'ip') $$;
CREATE OR REPLACE FUNCTION pgvec.inner_product(a anyelement, b text) RETURNS float8
IMMUTABLE PARALLEL SAFE LANGUAGE sql AS $$ SELECT pgvec._distance(pgvec._datum(a), pgvec._datum(b), 'ip') $$;
CREATE OR REPLACE FUNCTION pgvec.inner_product(a text, b anycompatible) RETURNS float8
IMMUTABLE PARALLEL SAFE LANGUAGE sql AS $$ SELECT pgvec._distance(pgvec._datum(a), pgvec._datum(b), 'ip') $$;
CREATE OR REPLACE FUNCTION pgvec.inner_product(a text, b text) RETURNS float8
IMMUTABLE PARALLEL SAFE LANGUAGE sql AS $$ SELECT pgvec._distance(pgvec._datum(a), pgvec._datum(b), 'ip') $$;

CREATE OR REPLACE FUNCTION pgvec.l1_distance(a anyelement, b anycompatible) RETURNS float8
IMMUTABLE PARALLEL SAFE LANGUAGE sql AS $$ SELECT pgvec._distance(pgvec._datum(a), pgvec._datum(b), 'l1') $$;
CREATE OR REPLACE FUNCTION pgvec.l1_distance(a anyelement, b text) RETURNS float8
IMMUTABLE PARALLEL SAFE LANGUAGE sql AS $$ SELECT pgvec._distance(pgvec._datum(a), pgvec._datum(b), 'l1') $$;
CREATE OR REPLACE FUNCTION pgvec.l1_distance(a text, b anycompatible) RETURNS float8
IMMUTABLE PARALLEL SAFE LANGUAGE sql AS $$ SELECT pgvec._distance(pgvec._datum(a), pgvec._datum(b), 'l1') $$;
CREATE OR REPLACE FUNCTION pgvec.l1_distance(a text, b text) RETURNS float8
IMMUTABLE PARALLEL SAFE LANGUAGE sql AS $$ SELECT pgvec._distance(pgvec._datum(a), pgvec._datum(b), 'l1') $$;

CREATE OR REPLACE FUNCTION pgvec.add(a anyelement, b anycompatible) RETURNS real[]
IMMUTABLE PARALLEL SAFE LANGUAGE sql AS $$ SELECT pgvec._reals(pgvec._add(pgvec._datum(a), pgvec._datum(b), 1)) $$;
CREATE OR REPLACE FUNCTION pgvec.add(a anyelement, b text) RETURNS real[]
IMMUTABLE PARALLEL SAFE LANGUAGE sql AS $$ SELECT pgvec._reals(pgvec._add(pgvec._datum(a), pgvec._datum(b), 1)) $$;
CREATE OR REPLACE FUNCTION pgvec.add(a text, b anycompatible) RETURNS real[]
IMMUTABLE PARALLEL SAFE LANGUAGE sql AS $$ SELECT pgvec._reals(pgvec._add(pgvec._datum(a), pgvec._datum(b), 1)) $$;
CREATE OR REPLACE FUNCTION pgvec.add(a text, b text) RETURNS real[]
IMMUTABLE PARALLEL SAFE LANGUAGE sql AS $$ SELECT pgvec._reals(pgvec._add(pgvec._datum(a), pgvec._datum(b), 1)) $$;

CREATE OR REPLACE FUNCTION pgvec.subtract(a anyelement, b anycompatible) RETURNS real[]
IMMUTABLE PARALLEL SAFE LANGUAGE sql AS $$ SELECT pgvec._reals(pgvec._add(pgvec._datum(a), pgvec._datum(b), -1)) $$;
CREATE OR REPLACE FUNCTION pgvec.subtract(a anyelement, b text) RETURNS real[]
IMMUTABLE PARALLEL SAFE LANGUAGE sql AS $$ SELECT pgvec._reals(pgvec._add(pgvec._datum(a), pgvec._datum(b), -1)) $$;
CREATE OR REPLACE FUNCTION pgvec.subtract(a text, b anycompatible) RETURNS real[]
IMMUTABLE PARALLEL SAFE LANGUAGE sql AS $$ SELECT pgvec._reals(pgvec._add(pgvec._datum(a), pgvec._datum(b), -1)) $$;
CREATE OR REPLACE FUNCTION pgvec.subtract(a text, b text) RETURNS real[]
IMMUTABLE PARALLEL SAFE LANGUAGE sql AS $$ SELECT pgvec._reals(pgvec._add(pgvec._datum(a), pgvec._datum(b), -1)) $$;

CREATE OR REPLACE FUNCTION pgvec.l2_normalize(a anyelement) RETURNS real[]
IMMUTABLE PARALLEL SAFE LANGUAGE sql AS $$ SELECT pgvec._reals(pgvec._normalize(pgvec._datum(a))) $$;
CREATE OR REPLACE FUNCTION pgvec.l2_normalize(a text) RETURNS real[]
IMMUTABLE PARALLEL SAFE LANGUAGE sql AS $$ SELECT pgvec._reals(pgvec._normalize(pgvec._datum(a))) $$;

CREATE OR REPLACE FUNCTION pgvec.norm(a anyelement) RETURNS float8
IMMUTABLE PARALLEL SAFE LANGUAGE sql AS $$ SELECT pgvec._norm(pgvec._datum(a)) $$;
CREATE OR REPLACE FUNCTION pgvec.norm(a text) RETURNS float8
IMMUTABLE PARALLEL SAFE LANGUAGE sql AS $$ SELECT pgvec._norm(pgvec._datum(a)) $$;

CREATE OR REPLACE FUNCTION pgvec.dims(a anyelement) RETURNS integer
IMMUTABLE PARALLEL SAFE LANGUAGE sql AS $$ SELECT pgvec._dims(pgvec._datum(a)) $$;
CREATE OR REPLACE FUNCTION pgvec.dims(a text) RETURNS integer
IMMUTABLE PARALLEL SAFE LANGUAGE sql AS $$ SELECT pgvec._dims(pgvec._datum(a)) $$;

CREATE OR REPLACE FUNCTION pgvec.scale(a anyelement, factor float8) RETURNS real[]
IMMUTABLE PARALLEL SAFE LANGUAGE sql AS $$ SELECT pgvec._reals(pgvec._scale(pgvec._datum(a), factor)) $$;
CREATE OR REPLACE FUNCTION pgvec.scale(a text, factor float8) RETURNS real[]
IMMUTABLE PARALLEL SAFE LANGUAGE sql AS $$ SELECT pgvec._reals(pgvec._scale(pgvec._datum(a), factor)) $$;

CREATE OR REPLACE FUNCTION pgvec._add_to_mean(sums bytea, a anyelement) RETURNS bytea
IMMUTABLE PARALLEL SAFE LANGUAGE sql AS $$ SELECT pgvec._accumulate(sums, pgvec._datum(a)) $$;
CREATE OR REPLACE FUNCTION pgvec._add_to_mean(sums bytea, a text) RETURNS bytea
IMMUTABLE PARALLEL SAFE LANGUAGE sql AS $$ SELECT pgvec._accumulate(sums, pgvec._datum(a)) $$;

CREATE OR REPLACE AGGREGATE pgvec.mean(anyelement)
(SFUNC = pgvec._add_to_mean, STYPE = bytea, FINALFUNC = pgvec._mean, PARALLEL = SAFE);
CREATE OR REPLACE AGGREGATE pgvec.mean(text)
(SFUNC = pgvec._add_to_mean, STYPE = bytea, FINALFUNC = pgvec._mean, PARALLEL = SAFE);
