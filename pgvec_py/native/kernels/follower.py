"""Follows an index's change log for `shortcut`, from the rows that Python's view had in some snapshot.

It keeps copies of those rows' bits, a few added rows and one layer. When any of that is full, or anything happens but a
later snapshot with more rows in the log, it gives up: the view, which it never touches, then catches up by itself.
"""

import numpy as np

from pgvec_py.core.constants import VALID
from pgvec_py.kernels.common.hits import set_bit
from pgvec_py.kernels.common.layout import Segment
from pgvec_py.kernels.common.places import ROW, place_of
from pgvec_py.kernels.common.rows import decode, index_keys
from pgvec_py.kernels.toolchain.abi import I64, U8, Struct, address_of, array_at, jit
from pgvec_py.kernels.toolchain.simd import move
from pgvec_py.native.kernels import externs as c
from pgvec_py.native.kernels import offsets as at
from pgvec_py.native.kernels.foreign import load, store, zeroed
from pgvec_py.native.kernels.layers import Layer, append, arrange
from pgvec_py.native.kernels.log import Found, read
from pgvec_py.native.kernels.values import TWO_WORDS, WORD

MOST_AT_ONCE = 24  # changes; the view fetches more than these quicker, in one query
LAST_XID = 2**63 - 1
VARLENA_HEADER = 4
EPOCH = 2**32

# PostgreSQL's own numbers, from miscadmin.h, guc.h and elog.h; `server.pg.backend.Role` uses the same.
AS_MAINTENANCE = 1 | 2 | 4
USER_SETTING = 6
FROM_SESSION = 13
SAVE = 2
WARNING = 19


class Follower(Struct):
    """One table's rows in the last snapshot that a shortcut met."""

    is_valid: int
    may_move: int  # to a later snapshot; else it serves only the one that it was made in
    index_id: int
    version: U8
    found: Found

    # A log position with room to grow, and the same for the active snapshot.
    position: I64
    words: int  # that are in use
    next_position: I64
    next_words: int
    own_xid: int  # with `own_seq`, the last row read of this backend's transaction; else 0
    own_seq: int

    parts: I64  # see `common.places`; the last is `added`
    counts: I64  # of each part's live rows
    added: Segment
    text_size: int  # of its keys
    metric: int

    layers: I64  # as `narrowing.narrow` takes them; the last is `changed`. Empty if there are no filter columns
    changed: Layer
    spare_bytes: int  # of values, for which that still has room
    compare_entries: int

    fetch: int  # the plan that reads a row's datum, if asked to, and its values
    owner: int
    settings: I64  # pairs of the addresses of a name and a value, under which it runs


@jit
def _add_range(follower: Follower, first: int, seq: int, last: int) -> bool:
    """Adds to the next position. Returns false unless all of the range was unread."""
    at_word = follower.next_words
    if at_word + 3 > len(follower.next_position):
        return False
    follower.next_position[at_word] = first
    follower.next_position[at_word + 1] = seq
    follower.next_position[at_word + 2] = last
    follower.next_words += 3
    position = follower.position
    for i in range(0, follower.words, 3):
        if position[i] <= first and last <= position[i + 2]:
            return True
    return last < first


@jit
def _full_xid(newest: int, xid: int) -> int:
    return newest - (newest - xid) % EPOCH


@jit
def aim(follower: Follower) -> bool:
    """Works out the active snapshot's position, as `storage.log_position` does. Returns false for an older snapshot."""
    snapshot = c.GetActiveSnapshot()
    if load(snapshot + at.SNAPSHOT_IN_RECOVERY, 8):
        return False
    newest = c.ReadNextFullTransactionId()
    xmax = _full_xid(newest, load(snapshot + at.SNAPSHOT_XMAX, 32))
    me = c.GetTopFullTransactionIdIfAny()
    follower.next_words = 0
    is_later = True
    for i in range(load(snapshot + at.SNAPSHOT_COUNT, 32)):
        xid = _full_xid(newest, load(load(snapshot + at.SNAPSHOT_RUNNING, 64) + 4 * i, 32))
        is_later &= _add_range(follower, xid, 0, xid)
    if me >= xmax:
        is_later &= _add_range(follower, xmax, 0, me - 1)
    is_later &= _add_range(follower, me + 1 if me >= xmax else xmax, 0, LAST_XID)
    if me:
        is_later &= _add_range(follower, me, 0, me)
    return is_later


@jit
def has_moved(follower: Follower) -> bool:
    """Tells, after `aim`, whether the log may have new rows."""
    if follower.own_xid or c.GetTopFullTransactionIdIfAny() or follower.next_words != follower.words:
        return True
    return c.memcmp(address_of(follower.position), address_of(follower.next_position), WORD * follower.words) != 0


@jit
def fetched(number: int) -> int:
    """Returns a varlena of the first row of SPI's result, detoasted, or 0 if there is none."""
    if not load(c.SPI_processed(), 64):
        return 0
    result = load(c.SPI_tuptable(), 64)
    is_null = zeroed(WORD)
    datum = c.SPI_getbinval(load(load(result + WORD, 64), 64), load(result, 64), number, is_null)
    return 0 if load(is_null, 8) else c.pg_detoast_datum(datum)


@jit
def body_size(varlena: int) -> int:
    return c.datumGetSize(varlena, 0, -1) - VARLENA_HEADER


@jit
def _mask(follower: Follower, key: int) -> None:
    place = place_of(follower.parts, key)
    if place >= 0:
        word = follower.parts[2 * (place >> 32) + 1] + WORD * ((place & ROW) >> 6)
        store(word, 64, load(word, 64) & ~(1 << (place & 63)))
        follower.counts[place >> 32] -= 1


@jit
def _add_row(follower: Follower, key: int, datum: int) -> bool:
    """Returns false if there is no room. A vector that can be no result is left out."""
    added = follower.added
    row = added.rows
    key_size = c.strlen(key) + 1 if len(added.key_text) else 0
    if row == len(added.keys) or follower.text_size + key_size > len(added.key_text):
        return False
    size = body_size(datum)
    body = array_at(datum + VARLENA_HEADER, size, np.uint8)
    if decode(follower.metric, body, 0, size, added.vectors, row * added.dims, added.dims) != VALID:
        return True
    added.keys[row] = follower.text_size if key_size else key
    if key_size:
        move(added.key_text, follower.text_size, array_at(key, key_size, np.uint8), 0, key_size)
        follower.text_size += key_size
    added.rows = row + 1
    added.nodes = row + 1
    index_keys(added, row)
    set_bit(array_at(follower.parts[len(follower.parts) - 1], row // 64 + 1, np.int64), row)
    follower.counts[len(follower.counts) - 1] += 1
    return True


@jit
def _add_values(follower: Follower, key: int, values: int) -> bool:
    size = body_size(values)
    follower.spare_bytes -= size
    if follower.spare_bytes < 0 or follower.changed.slots == len(follower.changed.places):
        return False
    keys = array_at(zeroed(WORD), 1, np.int64)
    keys[0] = key
    append(follower.changed, follower.parts, keys, array_at(values + VARLENA_HEADER, size, np.uint8))
    arrange(follower.changed, follower.compare_entries)
    follower.layers[len(follower.layers) - 1] = follower.changed.slots
    return True


@jit
def _apply(follower: Follower, text: int, filter_only: int) -> bool:
    """Takes in the change to the row whose key has this text."""
    has_text_keys = len(follower.added.key_text) != 0
    key = text if has_text_keys else c.strtol(text, 0, 10)
    arguments = zeroed(TWO_WORDS)
    store(arguments, 64, c.cstring_to_text(text) if has_text_keys else key)
    store(arguments + WORD, 64, 1 - filter_only)
    c.SPI_execute_plan(follower.fetch, arguments, 0, 1, 0)
    if not filter_only:
        _mask(follower, key)
        datum = fetched(1)
        if datum and not _add_row(follower, key, datum):
            return False
    values = fetched(2)
    return not values or _add_values(follower, key, values)


@jit
def _apply_all(follower: Follower, count: int) -> bool:
    """Takes in the rows that were found in the log, as the table's owner. An error's rollback restores the role."""
    before = zeroed(TWO_WORDS)
    c.GetUserIdAndSecContext(before, before + WORD)
    level = c.NewGUCNestLevel()
    c.SetUserIdAndSecContext(follower.owner, load(before + WORD, 32) | AS_MAINTENANCE)
    settings = follower.settings
    for i in range(0, len(settings), 2):
        c.set_config_option(settings[i], settings[i + 1], USER_SETTING, FROM_SESSION, SAVE, 1, WARNING, 0)
    numbers = array_at(follower.found.numbers, 3 * count, np.int64)
    text = follower.found.keys
    fits = True
    for i in range(count):
        if fits and not (numbers[3 * i] == follower.own_xid and numbers[3 * i + 1] == follower.own_seq):
            fits = _apply(follower, text, numbers[3 * i + 2])
        text += c.strlen(text) + 1
    c.AtEOXact_GUC(0, level)
    c.SetUserIdAndSecContext(load(before, 32), load(before + WORD, 32))
    return fits


@jit
def catch_up(follower: Follower) -> None:
    """Moves to the position of `aim`, within an SPI connection. It stays invalid unless all goes well."""
    follower.is_valid = 0
    me = c.GetTopFullTransactionIdIfAny()
    position = follower.position[: follower.words]
    count = read(follower.found, follower.index_id, address_of(follower.version), position, MOST_AT_ONCE)
    if not 0 <= count < MOST_AT_ONCE:
        return
    # As in a view, the last own row is read again, to notice a rollback.
    numbers = array_at(follower.found.numbers, 3 * count, np.int64)
    read_again = 0
    own_seq = 0
    for i in range(count):
        read_again += numbers[3 * i] == follower.own_xid and numbers[3 * i + 1] == follower.own_seq
        own_seq = max(own_seq, numbers[3 * i + 1]) if numbers[3 * i] == me else own_seq
    if (follower.own_xid and not read_again) or (count > read_again and not _apply_all(follower, count)):
        return
    follower.own_xid = me if own_seq else 0
    follower.own_seq = own_seq
    follower.words = follower.next_words
    move(follower.position, 0, follower.next_position, 0, follower.words)
    if me:
        follower.position[follower.words - 2] = own_seq
    follower.is_valid = 1
