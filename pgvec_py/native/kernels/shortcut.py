"""Repeats a search with no Python, for as long as its arguments and the session stay as Python last saw them.

After another process has run, the processor's caches are cold, and each line of Python costs several times its usual.
Without this, an application's query takes 1.6 to 1.9 times as long. Python decides everything beforehand
(`server.query.shortcuts`), and takes over again whenever this returns 0.
"""

import math

import numpy as np

from pgvec_py.core.constants import FLOAT8, VALID
from pgvec_py.kernels.common.layout import Part, Query, part_at
from pgvec_py.kernels.common.places import segment_at, words_for
from pgvec_py.kernels.common.rows import mark_nodes
from pgvec_py.kernels.toolchain.abi import I64, U8, Struct, StructType, address_of, array_at, jit, kernel, struct_at
from pgvec_py.native.kernels import externs as c
from pgvec_py.native.kernels import offsets as at
from pgvec_py.native.kernels.follower import VARLENA_HEADER, Follower, aim, body_size, catch_up, fetched, has_moved
from pgvec_py.native.kernels.foreign import call_at, load, store, text, zeroed
from pgvec_py.native.kernels.protocol import RUNGS, RUNGS_AN_OCTAVE
from pgvec_py.native.kernels.values import STRING_BYTES, THREE_WORDS, TWO_WORDS, WORD, append_word

# The arguments of pgvec._search.
INDEX, QUERY, KEY_TYPE, K, FILTER, PARAMS, MAX_DISTANCE, AFTER_DISTANCE, AFTER_ID, RECALL, OPTIONS = range(11)
PADDING_BYTES = 112  # of a pgvec._packed
ROWS_FIELD = WORD * StructType(Part).fields["rows"][0]
NODES_FIELD = WORD * StructType(Part).fields["nodes"][0]

# PostgreSQL's own numbers, from pg_type.dat, lockdefs.h and errcodes.h; and those of statx.
INT8 = 20
TEXT = 25
ACCESS_SHARE = 1
CLASS_BITS = 0xFFF
OPERATOR_INTERVENTION = 5 | 7 << 6
CURRENT_FOLDER = -100
STATX_BYTES = 256
STATX_BASIC = 0x7FF
STATX_INODE = 32
STATX_SIZE = 40
STATX_MODIFIED = 112


class Shortcut(Struct):
    """One search of one index, but for its query and its filter's parameters."""

    key: U8  # see `_write_key`
    follower: Follower
    rel: int
    files: I64  # four words for each cache file that it reads: the address of its path, its size, time and inode
    searches: I64  # the index's count

    # For a filter.
    program: int  # the address of a `narrowing.Program`, or 0
    values_plan: int
    inputs: I64  # for each parameter, the oid of its type's input function and that function's argument
    narrowed: I64  # room for the result of `narrowing.narrow`

    query: Query
    k: int
    ladders: I64  # for each part, the address of a `Part` for each of RUNGS; see `runtime.search.ladder`
    nodes: I64  # room for the bits of all parts' nodes
    plan: I64  # room for the address of each part, and then for its count


class Shortcuts(Struct):
    """Those of a connection."""

    attempt: int  # the address of that kernel, which `door.search` calls
    shortcuts: I64
    is_busy: int  # while SQL runs, which may search too
    hits: int  # searches that were answered
    key: U8  # of the last call that was not
    key_size: int  # 0 if no shortcut could serve it
    scalars: I64  # the address and the size of each variable on which the meaning of a search depends
    strings: I64  # the address of each such string's pointer
    result_type: int

    # The addresses of kernels.
    guarded: int
    find_rows: int
    narrow: int
    load_query: int
    run: int


shortcut_at = struct_at(Shortcut)


@jit
def _is_null(call: int, number: int) -> bool:
    return bool(load(call + at.FIRST_ARGUMENT + 2 * WORD * number + WORD, 8))


@jit
def _argument(call: int, number: int) -> int:
    return int(load(call + at.FIRST_ARGUMENT + 2 * WORD * number, 64))


@jit
def _append_string(out: int, string: int) -> None:
    append_word(out, c.strlen(string) if string else -1)
    if string:
        c.appendBinaryStringInfo(out, string, c.strlen(string))


@jit
def _write_key(table: Shortcuts, call: int, out: int) -> None:
    """Writes all that must be the same for a shortcut to serve: the fixed arguments, the role and the settings."""
    for number in (INDEX, KEY_TYPE, FILTER):
        _append_string(out, 0 if _is_null(call, number) else c.text_to_cstring(_argument(call, number)))
    for number in (K, RECALL):
        append_word(out, -1 if _is_null(call, number) else _argument(call, number))
    role = zeroed(WORD)
    c.GetUserIdAndSecContext(role, role + 4)
    c.appendBinaryStringInfo(out, role, WORD)
    for i in range(0, len(table.scalars), 2):
        c.appendBinaryStringInfo(out, table.scalars[i], table.scalars[i + 1])
    for pointer in table.strings:
        _append_string(out, load(pointer, 64))
    if not _is_null(call, FILTER):
        _append_string(out, c.GetConfigOption(text("timezone_abbreviations"), 1, 0))


@jit
def _has_run_ddl() -> bool:
    """Is `backend.has_changed_catalogs`."""
    found = zeroed(TWO_WORDS)
    if c.GetTopFullTransactionIdIfAny():
        c.xactGetCommittedInvalidationMessages(found, found + WORD)
    return bool(load(found, 64))


@jit
def _is_intact(files: I64) -> bool:
    """Is `CacheFile.intact` for each."""
    found = zeroed(STATX_BYTES)
    for i in range(0, len(files), 4):
        if c.statx(CURRENT_FOLDER, files[i], 0, STATX_BASIC, found) == 0 and (
            load(found + STATX_SIZE, 64) != files[i + 1]
            or load(found + STATX_MODIFIED, 64) != files[i + 2]
            or load(found + STATX_MODIFIED + WORD, 32) != 0
            or load(found + STATX_INODE, 64) != files[i + 3]
        ):
            return False
    return True


@jit
def _bind(shortcut: Shortcut, call: int, datums: int, nulls: int) -> bool:
    """Reads the parameters by their types. Returns false unless they are a 1-D array of the right length."""
    count = len(shortcut.inputs) // 2
    found = zeroed(THREE_WORDS)
    if not _is_null(call, PARAMS):
        array = c.pg_detoast_datum(_argument(call, PARAMS))
        if load(array + VARLENA_HEADER, 32) > 1:
            return False
        c.deconstruct_array(array, TEXT, -1, 0, ord("i"), found, found + WORD, found + 2 * WORD)
    if load(found + 2 * WORD, 32) != count:
        return False
    for i in range(count):
        is_null = load(load(found + WORD, 64) + i, 8)
        store(nulls + i, 8, ord("n") if is_null else ord(" "))
        if not is_null:
            given = c.text_to_cstring(load(load(found, 64) + WORD * i, 64))
            datum = c.OidInputFunctionCall(shortcut.inputs[2 * i], given, shortcut.inputs[2 * i + 1], -1)
            store(datums + WORD * i, 64, datum)
    return True


@jit
def _narrow(table: Shortcuts, shortcut: Shortcut, call: int) -> bool:
    follower = shortcut.follower
    datums = c.palloc0(WORD * len(shortcut.inputs) + WORD)
    nulls = c.palloc0(len(shortcut.inputs) + 1)
    if not _bind(shortcut, call, datums, nulls):
        return False
    c.SPI_execute_plan(shortcut.values_plan, datums, nulls, 1, 0)
    values = fetched(1)
    aligned = c.palloc(body_size(values))
    c.memmove(aligned, values + VARLENA_HEADER, body_size(values))
    parts = follower.parts
    layers = follower.layers
    out = address_of(shortcut.narrowed)
    call_at(
        table.narrow, shortcut.program, aligned, address_of(parts), len(parts), address_of(layers), len(layers), out
    )
    return True


@kernel
def find_rows(table: Shortcuts, shortcut: Shortcut, call: int) -> int:
    """Does all that needs SQL. Returns whether the rows to search are known."""
    c.SPI_connect()
    if has_moved(shortcut.follower):
        catch_up(shortcut.follower)
    is_known = shortcut.follower.is_valid and (not shortcut.program or _narrow(table, shortcut, call))
    c.SPI_finish()
    return int(is_known)


@jit
def _try_to_find_rows(table: Shortcuts, table_address: int, shortcut_address: int, call: int) -> bool:
    """Calls `find_rows` in a subtransaction. Python is left to meet any error again, and to explain it."""
    memory = load(c.CurrentMemoryContext(), 64)
    owner = load(c.CurrentResourceOwner(), 64)
    c.BeginInternalSubTransaction(0)
    store(c.CurrentMemoryContext(), 64, memory)
    error = zeroed(WORD)
    table.is_busy = 1
    is_known = call_at(table.guarded, error, table.find_rows, table_address, shortcut_address, call, 0, 0, 0, 0)
    table.is_busy = 0
    if load(error, 64):
        c.RollbackAndReleaseCurrentSubTransaction()
    else:
        c.ReleaseCurrentSubTransaction()
    store(c.CurrentMemoryContext(), 64, memory)
    store(c.CurrentResourceOwner(), 64, owner)
    if load(error, 64) and load(load(error, 64) + at.ERROR_CODE, 32) & CLASS_BITS == OPERATOR_INTERVENTION:
        c.ReThrowError(load(error, 64))
    return bool(is_known)


@jit
def _point(field: int, bits: int, words: int) -> None:
    store(field, 64, bits)
    store(field + WORD, 64, words)


@jit
def _part_for(shortcut: Shortcut, number: int, bits: int, count: int, spare: I64) -> int:
    """Returns the address of the part that searches these rows of a segment, as a `Plan` would have it."""
    address = shortcut.follower.parts[2 * number]
    segment = segment_at(address)
    row_words = words_for(segment.rows) if count < segment.rows else 0
    node_words = words_for(segment.nodes) if row_words else 0
    eligible = min(count, segment.nodes)
    nodes = bits
    if row_words and segment.nodes != segment.rows:
        eligible = mark_nodes(segment, array_at(bits, row_words, np.int64), spare[:node_words])
        nodes = address_of(spare)
    rung = int(RUNGS_AN_OCTAVE * math.log2(segment.nodes / eligible)) if eligible > shortcut.k else RUNGS - 1
    chosen: int = shortcut.ladders[number * RUNGS + rung]
    store(chosen, 64, address)
    part_at(chosen).eligible = eligible
    _point(chosen + ROWS_FIELD, bits, row_words)
    _point(chosen + NODES_FIELD, nodes, node_words)
    return chosen


@jit
def _make_plan(shortcut: Shortcut) -> int:
    """Lists the parts that have rows, the largest first, and returns their number."""
    follower = shortcut.follower
    part_count = len(follower.counts)
    plan = shortcut.plan
    counts = plan[part_count:]
    size = 0
    start = 0
    for number in range(part_count):
        count = shortcut.narrowed[number] if shortcut.program else follower.counts[number]
        bits = address_of(shortcut.narrowed) + WORD * (part_count + start)
        if count:
            place = size
            while place and counts[place - 1] < count:
                plan[place] = plan[place - 1]
                counts[place] = counts[place - 1]
                place -= 1
            bits = bits if shortcut.program else follower.parts[2 * number + 1]
            plan[place] = _part_for(shortcut, number, bits, count, shortcut.nodes[start:])
            counts[place] = count
            size += 1
        start += words_for(segment_at(follower.parts[2 * number]).rows)
    return size


@jit
def _packed(element_type: int, address: int, count: int) -> int:
    """Is `query.results.packed`."""
    out = zeroed(STRING_BYTES)
    c.pq_begintypsend(out)
    header = zeroed(PADDING_BYTES)
    for place, value in enumerate((1, 0, element_type, count, 1)):
        store(header + 4 * place, 32, value)
    c.appendBinaryStringInfo(out, header, 20)
    c.appendBinaryStringInfo(out, address, WORD * count)
    c.appendBinaryStringInfo(out, zeroed(PADDING_BYTES), PADDING_BYTES)
    return c.pq_endtypsend(out)


@jit
def _result(table: Shortcuts, q: Query) -> int:
    """Returns the hits as a pgvec._hits."""
    datums = zeroed(THREE_WORDS)
    nulls = zeroed(WORD)
    store(datums, 64, _packed(FLOAT8, address_of(q.distances), q.count))
    store(nulls + (1 if q.text_keys else 2), 8, 1)
    if q.text_keys:
        texts = c.palloc(WORD * q.count + WORD)
        for i in range(q.count):
            store(texts + WORD * i, 64, c.cstring_to_text(q.keys[i]))
        store(datums + 2 * WORD, 64, c.construct_array(texts, q.count, TEXT, -1, 0, ord("i")))
    else:
        store(datums + WORD, 64, _packed(INT8, address_of(q.keys), q.count))
    description = c.lookup_rowtype_tupdesc(table.result_type, -1)
    row = c.heap_form_tuple(description, datums, nulls)
    c.DecrTupleDescRefCount(description)
    return c.HeapTupleHeaderGetDatum(load(row + at.TUPLE_DATA, 64))


@jit
def _search(table: Shortcuts, table_address: int, address: int, call: int) -> int:
    shortcut = shortcut_at(address)
    follower = shortcut.follower
    catalogs = load(c.SharedInvalidMessageCounter(), 64)
    c.LockRelationOid(shortcut.rel, ACCESS_SHARE)  # which brings news of the catalogs
    if catalogs != load(c.SharedInvalidMessageCounter(), 64) or _has_run_ddl() or not aim(follower):
        return 0
    if (has_moved(follower) and not follower.may_move) or not _is_intact(shortcut.files):
        follower.is_valid = 0
        return 0
    if not shortcut.program and not _is_null(call, PARAMS):
        return 0
    if (shortcut.program or has_moved(follower)) and not _try_to_find_rows(table, table_address, address, call):
        return 0
    query = c.pg_detoast_datum(_argument(call, QUERY))
    query_address = load(address + QUERY_FIELD, 64)
    if call_at(table.load_query, query_address, query + VARLENA_HEADER, body_size(query)) != VALID:
        return 0
    shortcut.query.k = shortcut.k
    if call_at(table.run, query_address, address_of(shortcut.plan), _make_plan(shortcut)) < 0:
        return 0
    shortcut.searches[0] += 1
    table.hits += 1
    return _result(table, shortcut.query)


QUERY_FIELD = WORD * StructType(Shortcut).fields["query"][0]
table_at = struct_at(Shortcuts)


@kernel
def attempt(table_address: int, call: int) -> int:
    """Answers a call of pgvec._search, or returns 0 and leaves its key for Python."""
    table = table_at(table_address)
    table.key_size = 0
    if table.is_busy or _is_null(call, QUERY) or not c.ActiveSnapshotSet():
        return 0
    for number in (MAX_DISTANCE, AFTER_DISTANCE, AFTER_ID, OPTIONS):
        if not _is_null(call, number):
            return 0
    out = zeroed(STRING_BYTES)
    c.initStringInfo(out)
    _write_key(table, call, out)
    key = load(out, 64)
    size = load(out + WORD, 32)
    for address in table.shortcuts:
        shortcut = shortcut_at(address)
        if len(shortcut.key) == size and not c.memcmp(address_of(shortcut.key), key, size):
            result = _search(table, table_address, address, call) if shortcut.follower.is_valid else 0
            if result:
                return result
            break
    if size <= len(table.key):
        c.memmove(address_of(table.key), key, size)
        table.key_size = size
    return 0
