"""Reads the change log in the active snapshot, with no SQL. Python calls it through `guard`.

Every search after a commit does this, and would take a tenth longer if it ran a query as the extension's role.
"""

from pgvec_py.kernels.toolchain.abi import I64, Struct, jit, kernel
from pgvec_py.native.kernels import externs as c
from pgvec_py.native.kernels import offsets as at
from pgvec_py.native.kernels.foreign import load, text, zeroed
from pgvec_py.native.kernels.values import STRING_BYTES, WORD, append_word

# The numbers of columns in pgvec._indexes and pgvec._changes.
ID = 1
VERSION = 10
XID = 2
SEQ = 3
KEY = 4
FILTER_ONLY = 5
MOST_COLUMNS = 64
DATUMS_BYTES = WORD * MOST_COLUMNS
KEYS_BYTES = 3 * at.SCAN_KEY_SIZE
UUID_BYTES = 16

# PostgreSQL's own numbers, from lockdefs.h, stratnum.h and fmgroids.h.
ACCESS_SHARE = 1
AT_MOST = 2
EQUALS = 3
AT_LEAST = 4
INT8EQ = 467
XID8EQ = 5084
XID8LE = 5036
XID8GE = 5037
PG_LSN_GE = 3234


class Found(Struct):
    """Where the rows that were read lie, in memory that lasts for the SQL function's call."""

    numbers: int  # three words for each: its xid, its seq, and whether only filter columns changed
    keys: int  # each ends in a zero byte
    keys_size: int


@jit
def _relation(name: int) -> int:
    return c.get_relname_relid(name, c.get_namespace_oid(text("pgvec"), 0))


@jit
def _next_row(scan: int, table: int, datums: int) -> bool:
    row = c.systable_getnext(scan)
    if row:
        c.heap_deform_tuple(row, load(table + at.RELATION_DESCRIPTION, 64), datums, zeroed(MOST_COLUMNS))
    return row != 0


@jit
def _column(datums: int, number: int) -> int:
    return int(load(datums + WORD * (number - 1), 64))


@jit
def _has_version(index_id: int, version: int) -> bool:
    table = c.table_open(_relation(text("_indexes")), ACCESS_SHARE)
    key = zeroed(KEYS_BYTES)
    c.ScanKeyInit(key, ID, EQUALS, INT8EQ, index_id)
    scan = c.systable_beginscan(table, _relation(text("_indexes_pkey")), 1, c.GetActiveSnapshot(), 1, key)
    datums = zeroed(DATUMS_BYTES)
    is_same = _next_row(scan, table, datums) and not c.memcmp(_column(datums, VERSION), version, UUID_BYTES)
    c.systable_endscan(scan)
    c.table_close(table, ACCESS_SHARE)
    return is_same


@jit
def _scan_range(table: int, index_id: int, first: int, seq: int, last: int) -> int:
    """Begins a scan of one range of a log position."""
    keys = zeroed(KEYS_BYTES)
    c.ScanKeyInit(keys, ID, EQUALS, INT8EQ, index_id)
    if first == last:
        c.ScanKeyInit(keys + at.SCAN_KEY_SIZE, XID, EQUALS, XID8EQ, first)
        c.ScanKeyInit(keys + 2 * at.SCAN_KEY_SIZE, SEQ, AT_LEAST, PG_LSN_GE, seq)
    else:  # only a range of one transaction starts at a later seq
        c.ScanKeyInit(keys + at.SCAN_KEY_SIZE, XID, AT_LEAST, XID8GE, first)
        c.ScanKeyInit(keys + 2 * at.SCAN_KEY_SIZE, XID, AT_MOST, XID8LE, last)
    index = _relation(text("_changes_index_id_xid_seq_idx"))
    return c.systable_beginscan(table, index, 1, c.GetActiveSnapshot(), 3, keys)


@kernel
def read(found: Found, index_id: int, version: int, position: I64, limit: int) -> int:
    """Reads up to `limit` rows at a position. Returns their number, or -1 if the index has another version."""
    if not _has_version(index_id, version):
        return -1
    table = c.table_open(_relation(text("_changes")), ACCESS_SHARE)
    numbers = zeroed(STRING_BYTES)
    keys = zeroed(STRING_BYTES)
    c.initStringInfo(numbers)
    c.initStringInfo(keys)
    datums = zeroed(DATUMS_BYTES)
    count = 0
    for i in range(0, len(position), 3):
        scan = _scan_range(table, index_id, position[i], position[i + 1], position[i + 2])
        while count < limit and _next_row(scan, table, datums):
            append_word(numbers, _column(datums, XID))
            append_word(numbers, _column(datums, SEQ))
            append_word(numbers, _column(datums, FILTER_ONLY) & 1)
            key = c.text_to_cstring(_column(datums, KEY))
            c.appendBinaryStringInfo(keys, key, c.strlen(key) + 1)
            c.pfree(key)
            count += 1
        c.systable_endscan(scan)
    c.table_close(table, ACCESS_SHARE)
    found.numbers = load(numbers, 64)
    found.keys = load(keys, 64)
    found.keys_size = load(keys + WORD, 32)
    return count
