-- Tells whether this database has a background worker or is about to, after starting one if need be.
CREATE OR REPLACE FUNCTION pgvec._wake() RETURNS boolean LANGUAGE c AS '$libdir/pgvec.so', 'pgvec_door_wake';

-- A worker calls this in one transaction after another. It returns the milliseconds to wait, or a code of
-- native/kernels/protocol.py.
CREATE OR REPLACE FUNCTION pgvec._work() RETURNS bigint LANGUAGE plpython3u AS $python$ maintenance.worker.work() $python$;

-- A worker calls this as it leaves. It returns the seconds until the next is needed.
CREATE OR REPLACE FUNCTION pgvec._next_work() RETURNS bigint
LANGUAGE plpython3u AS $python$ maintenance.worker.next_work() $python$;

-- Has a serializable transaction count as a reader of a whole table, as a sequential scan would.
CREATE OR REPLACE FUNCTION pgvec._note_read(rel oid) RETURNS void
STRICT LANGUAGE c AS '$libdir/pgvec.so', 'pgvec_door_note_read';

-- Follows the logging of a change: it wakes a worker, and meets any serializable reader that came just before the log's
-- row. It returns true where a worker may be of no help: none is free, or the transaction is a large one.
CREATE OR REPLACE FUNCTION pgvec._note_write(rel oid) RETURNS boolean
STRICT LANGUAGE c AS '$libdir/pgvec.so', 'pgvec_door_note_write';
