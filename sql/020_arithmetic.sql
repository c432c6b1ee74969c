CREATE OR REPLACE FUNCTION pgvec._distance(a bytea, b bytea, metric text) RETURNS float8
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE plpython3u AS $python$ functions.arithmetic.distance(a, b, metric) $python$;

CREATE OR REPLACE FUNCTION pgvec._add(a bytea, b bytea, factor float8) RETURNS pgvec._reals_body
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE plpython3u AS $python$ functions.arithmetic.add(a, b, factor) $python$;

CREATE OR REPLACE FUNCTION pgvec._scale(a bytea, factor float8) RETURNS pgvec._reals_body
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE plpython3u AS $python$ functions.arithmetic.scale(a, factor) $python$;

CREATE OR REPLACE FUNCTION pgvec._normalize(a bytea) RETURNS pgvec._reals_body
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE plpython3u AS $python$ functions.arithmetic.normalize(a) $python$;

CREATE OR REPLACE FUNCTION pgvec._norm(a bytea) RETURNS float8
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE plpython3u AS $python$ functions.arithmetic.norm(a) $python$;

CREATE OR REPLACE FUNCTION pgvec._dims(a bytea) RETURNS integer
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE plpython3u AS $python$ functions.arithmetic.dims(a) $python$;

CREATE OR REPLACE FUNCTION pgvec._accumulate(sums bytea, a bytea) RETURNS bytea
IMMUTABLE PARALLEL SAFE LANGUAGE plpython3u AS $python$ functions.arithmetic.accumulate(sums, a) $python$;

CREATE OR REPLACE FUNCTION pgvec._mean(sums bytea) RETURNS real[]
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE plpython3u AS $python$ functions.arithmetic.mean(sums) $python$;
