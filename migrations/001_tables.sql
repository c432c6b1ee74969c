-- None of these tables is dumped: an index is defined by its triggers, and a restore builds it again.

-- A row for each table that carries an index's triggers: the table named in create_index, and each of its partitions.
CREATE TABLE pgvec._indexes (
    id bigint PRIMARY KEY,      -- the table's oid * 2^31 + the tag in its triggers
    root bigint NOT NULL,       -- the id of the named table's row
    rel regclass NOT NULL,
    name text,                  -- NULL for a partition
    definition text NOT NULL,   -- JSON, as the triggers have it
    columns smallint[] NOT NULL,  -- the indexed column, then the key
    dims integer NOT NULL,      -- read from the root; 0 until a vector fixes it
    state text NOT NULL CHECK (state IN ('ready', 'unbuilt', 'stale')),
    since xid8 NOT NULL,        -- changes before this transaction were not logged
    version uuid NOT NULL,      -- new whenever the segments or the state change
    writer xid8 NOT NULL,       -- who made this version, and when
    written timestamptz NOT NULL,
    unread text NOT NULL,       -- JSON: the stretches of _changes that can hold rows
    samples bytea               -- the queries given to tune, as float32
);
CREATE INDEX ON pgvec._indexes (name);
CREATE INDEX ON pgvec._indexes (root);
CREATE INDEX ON pgvec._indexes (rel);

CREATE TABLE pgvec._segments (
    id uuid PRIMARY KEY,
    index_id bigint NOT NULL,
    header text NOT NULL,       -- JSON: the format version, the method, and where each array lies
    rows integer NOT NULL,      -- how many are live; 0 while its chunks are still being stored or deleted
    live bytea                  -- a bit for each row; NULL if all are
);
CREATE INDEX ON pgvec._segments (index_id);

-- A chunk fills one page, which is quicker to write and read than TOAST.
CREATE TABLE pgvec._chunks (
    segment uuid,
    number integer,
    data bytea NOT NULL,
    PRIMARY KEY (segment, number)
) WITH (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_cost_delay = 0);  -- or merges outrun the vacuum
ALTER TABLE pgvec._chunks ALTER data SET STORAGE PLAIN, ALTER data SET STATISTICS 0;

-- The keys of rows that changed since they went into a segment. Within a transaction, `seq` rises. It is a WAL position
-- because a sequence would change what lastval() gives the writer.
CREATE TABLE pgvec._changes (
    index_id bigint NOT NULL,
    xid xid8 NOT NULL,
    seq pg_lsn NOT NULL,
    key text COLLATE "C" NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 20000);
CREATE INDEX ON pgvec._changes (index_id, xid, seq);
ALTER TABLE pgvec._changes REPLICA IDENTITY FULL;

-- The body of a bigint[] or float8[] datum with one axis, and 112 spare bytes. PL/Python would convert an array's
-- elements through text. The check is what makes pgvec._integers and pgvec._floats safe to call. The spare bytes keep the
-- value from being stored with a short header, so fields of this type that start a row are aligned as arrays must be.
CREATE DOMAIN pgvec._packed AS bytea CHECK (
    CASE WHEN substr(VALUE, 1, 12) IN (decode('010000000000000014000000', 'hex'), decode('0100000000000000bd020000', 'hex'))
        AND substr(VALUE, 17, 4) = decode('01000000', 'hex')
    THEN length(VALUE) = 132 + 8 * get_byte(VALUE, 12) + 2048 * get_byte(VALUE, 13) + 524288 * get_byte(VALUE, 14)
        + 134217728::bigint * get_byte(VALUE, 15)
    ELSE VALUE IS NULL END
);

-- Keys come as `ids` where they are integers, else as `keys`.
CREATE TYPE pgvec._hits AS (distances pgvec._packed, ids pgvec._packed, keys text[]);
CREATE TYPE pgvec._pairs AS (
    source_ids pgvec._packed, ranks pgvec._packed, distances pgvec._packed, ids pgvec._packed, keys text[],
    source_keys text[]
);
