"""Counts each index's searches in the server's shared memory, which lasts until the server stops.

Each of the server's places for a backend has counters of its own, which its next backend takes over. So adding takes
no lock and loses nothing, and a total is a sum over the places. A place's counters lie in a chain of hash tables, each
in a segment of dynamic shared memory. They never move, and PostgreSQL backs a segment with memory as it makes it.
"""

from __future__ import annotations

import ctypes
from ctypes import c_int, c_uint, c_void_p

from pgvec_py.core.errors import IO_ERROR, PgvecError
from pgvec_py.runtime.memory import allocate, words_at
from pgvec_py.server.pg import guard
from pgvec_py.server.pg.backend import DATABASE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

SEARCHES = 0  # the places of an index's two counts
TABLE_SCANS = 1

# A segment is the handle of the next, and then entries: an index's id, its database, and its counts. Backends of two
# versions of pgvec may run together, so another layout needs another name.
NAME = b"pgvec counters 1"
WORD = 8  # bytes
ENTRY_WORDS = 4
FIRST_ENTRIES = 1023  # which fill 32 kB: trades shared memory against the number of segments, which is limited
GROWTH = 4  # of each segment over the one before
PROBES = 32  # entries that are tried in a segment before the next
NO_ROOM = ("53", "58", "XX")  # the classes of SQLSTATE with which PostgreSQL fails to make or map shared memory

_pg = ctypes.PyDLL(None)
_pg.dsm_find_mapping.restype = _pg.dsm_segment_address.restype = c_void_p
_pg.dsm_segment_handle.restype = c_uint


def of_index(index_id: int) -> memoryview:
    """Returns the counts to which this backend adds. With no shared memory left, they are seen by nobody."""
    try:
        with guard.subtransaction():
            return _find_or_add(index_id)
    except PgvecError as failure:
        if not failure.sqlstate.startswith(NO_ROOM):
            raise
    return allocate(2, "q")


def totals() -> dict[int, list[int]]:
    """Returns the counts of all backends, past and present, by the id of each index in this database that has any."""
    sums: dict[int, list[int]] = {}
    try:
        with guard.subtransaction():
            tables = [entries for handle in _first_handles() for entries in _chain(handle)]
    except PgvecError as failure:
        if not failure.sqlstate.startswith(NO_ROOM):
            raise
        return sums
    for words in tables:
        for start in range(0, len(words), ENTRY_WORDS):
            if words[start + 1] == DATABASE:
                total = sums.setdefault(words[start], [0, 0])
                total[SEARCHES] += words[start + 2 + SEARCHES]
                total[TABLE_SCANS] += words[start + 2 + TABLE_SCANS]
    return sums


def _first_handles() -> memoryview:
    """Returns for each place the handle of its first segment, or 0. Spare shared memory begins as zeros."""
    places = c_int.in_dll(_pg, "MaxBackends").value + 1
    found = ctypes.c_bool()
    return words_at(guard.call("ShmemInitStruct", NAME, WORD * places, ctypes.addressof(found)), places)


def _own_place() -> int:
    """Returns this backend's number, which counts from 0 since PostgreSQL 17, and from 1 before."""
    return c_int.in_dll(_pg, "MyProcNumber" if hasattr(_pg, "MyProcNumber") else "MyBackendId").value


def _find_or_add(index_id: int) -> memoryview:
    link = _first_handles()[_own_place() :]
    count = FIRST_ENTRIES
    while True:
        link[0] = link[0] or _new_segment(count)
        link = _mapped(link[0], count)
        for probe in range(PROBES):
            start = 1 + (index_id + probe) % count * ENTRY_WORDS
            entry = link[start : start + ENTRY_WORDS]
            if not entry[0]:
                entry[0] = index_id
                entry[1] = DATABASE
            if (entry[0], entry[1]) == (index_id, DATABASE):
                return entry[2:]
        count *= GROWTH


def _chain(handle: int) -> Iterator[memoryview]:
    """Yields the entries of a segment and of each that follows it."""
    count = FIRST_ENTRIES
    while handle:
        words = _mapped(handle, count)
        yield words[1:]
        handle = words[0]
        count *= GROWTH


def _new_segment(entries: int) -> int:
    """Makes an empty segment that outlives this backend, and returns its handle."""
    size = WORD * (1 + ENTRY_WORDS * entries)
    segment = guard.call("dsm_create", size, 0)
    ctypes.memset(_pg.dsm_segment_address(c_void_p(segment)), 0, size)  # min_dynamic_shared_memory is used again
    guard.call("dsm_pin_segment", segment)
    guard.call("dsm_pin_mapping", segment)
    handle: int = _pg.dsm_segment_handle(c_void_p(segment))
    return handle


def _mapped(handle: int, entries: int) -> memoryview:
    """Returns the words of a segment, which stays mapped for the life of the backend and holds no descriptor."""
    segment = _pg.dsm_find_mapping(c_uint(handle))
    if not segment:
        segment = guard.call("dsm_attach", handle)
        if not segment:
            raise PgvecError(IO_ERROR, f"the shared memory segment {handle} is gone")
        guard.call("dsm_pin_mapping", segment)
    return words_at(_pg.dsm_segment_address(c_void_p(segment)), 1 + ENTRY_WORDS * entries)
