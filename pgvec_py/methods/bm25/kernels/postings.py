"""Ranks rows by exact BM25 over posting lists, with MaxScore pruning.

A row's terms are always added up in one order, the rarest first, so its score does not depend on its segment.
"""

import math

from pgvec_py.kernels.common.hits import begin, finish, has_bit, key_of, offer_row
from pgvec_py.kernels.common.layout import Query, Segment
from pgvec_py.kernels.text.hashes import home
from pgvec_py.kernels.text.records import Records
from pgvec_py.kernels.toolchain.abi import F64, I32, I64, Struct, inline, jit, kernel, struct_at

SLACK = 1 - 1e-9  # so that rounding never prunes a row that ties


class Postings(Struct):
    """A term is the 64-bit hash of a word."""

    lengths: I32  # by row: its words, with repeats
    term_count: int
    terms: I64
    term_slots: I32  # open-addressed table of term number + 1
    most: I32  # by term: at least its greatest count in a row
    shortest: I32  # by term: at most the length of its shortest row
    starts: I64  # term t has the postings from starts[t] to starts[t + 1]
    postings: I32  # pairs of a row and a count, by rising row


class SelectedPostings(Struct):
    """Some rows of a segment, and what has been counted of them."""

    segment: Segment
    postings: Postings
    rows: I64  # a bit for each; empty if all
    documents: int
    words: int  # -1 until counted
    frequencies: I32  # by term, with `rows`: how many of them have it, + 1; 0 until counted


class Ranking(Struct):
    """A query, the statistics that it is scored with, and scratch space."""

    query: Records
    k1: float
    b: float
    documents: int
    words: int
    frequencies: I64  # by the query's entry; this and the next five have room for each, and one more
    order: I64
    cursors: I64
    stops: I64
    weights: F64
    bounds: F64
    sums: F64  # by row of a window; all zero between uses
    found: I32  # the rows that have a sum


selected_at = struct_at(SelectedPostings)


@inline
def slot_of(p: Postings, term: int) -> int:
    """Returns the slot that holds a term, or the free one where it belongs."""
    slots = p.term_slots
    slot = home(term, len(p.term_slots))
    while slots[slot] and p.terms[slots[slot] - 1] != term:
        slot = slot + 1 if slot + 1 < len(slots) else 0
    return slot


@inline
def _number_of(p: Postings, term: int) -> int:
    """Returns a term's number, or -1 if no row has it.

    Pending rows have one table with later ones, whose terms do not count.
    """
    number = p.term_slots[slot_of(p, term)] - 1
    return number if number < p.term_count else -1


@kernel
def gather(r: Ranking, selections: I64, anew: int) -> int:
    """Adds the rows of these selections to the statistics."""
    size = r.query.ends[1]
    if anew:
        r.documents = r.words = 0
        for i in range(size):
            r.frequencies[i] = 0
    for address in selections:
        selected = selected_at(address)
        p = selected.postings
        rows = selected.rows
        if selected.words < 0:
            words = 0
            for row in range(selected.segment.rows):
                words += p.lengths[row] if len(rows) == 0 or has_bit(rows, row) else 0
            selected.words = words
        r.documents += selected.documents
        r.words += selected.words
        for i in range(size):
            term = _number_of(p, r.query.hashes[i])
            if term >= 0 and len(rows) == 0:
                r.frequencies[i] += p.starts[term + 1] - p.starts[term]
            elif term >= 0:
                if selected.frequencies[term] == 0:
                    count = 1
                    for at in range(p.starts[term], p.starts[term + 1]):
                        count += has_bit(rows, p.postings[2 * at])
                    selected.frequencies[term] = count
                r.frequencies[i] += selected.frequencies[term] - 1
    return r.documents


@jit
def _sort(values: I64, count: int) -> None:
    gap = count
    while gap > 1:
        gap = max(1, gap * 5 // 11)
        for i in range(gap, count):
            value = values[i]
            at = i
            while at >= gap and values[at - gap] > value:
                values[at] = values[at - gap]
                at -= gap
            values[at] = value


@inline
def _seek(postings: I32, low: int, stop: int, row: int) -> int:
    """Returns the first posting from `low` on whose row is not before `row`."""
    step = 1
    high = low
    while high < stop and postings[2 * high] < row:
        low = high + 1
        high = high + step
        step = 2 * step
    high = min(high, stop)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if postings[2 * middle] < row else (low, middle)
    return low


@inline
def _score(weight: float, count: int, length: int, base: float, slope: float) -> float:
    return weight * count / (count + base + slope * length)


@jit
def _open(r: Ranking, p: Postings, base: float, slope: float) -> int:
    """Sets a cursor on each list that the segment has. bounds[i] is the most that lists i and later can add."""
    lists = 0
    for i in range(r.query.ends[1]):
        frequency = r.order[i] >> 32
        term = _number_of(p, r.query.hashes[r.order[i] & 0xFFFFFFFF])
        if term >= 0 and frequency:
            r.cursors[lists], r.stops[lists] = p.starts[term], p.starts[term + 1]
            r.weights[lists] = math.log((r.documents + 1) / (frequency + 0.5))
            r.bounds[lists] = _score(r.weights[lists], p.most[term], p.shortest[term], base, slope)
            lists += 1
    r.bounds[lists] = 0
    for i in range(lists - 1, -1, -1):
        r.bounds[i] += r.bounds[i + 1]
    return lists


@inline
def _prune(r: Ranking, count: int, needed: float) -> int:
    """Forgets the found rows whose sum is less than `needed`."""
    sums = r.sums
    found = r.found
    kept = 0
    for i in range(count):
        place = found[i]
        found[kept], stays = place, sums[place] >= needed
        sums[place] *= stays
        kept += stays
    return kept


@jit
def _rank(r: Ranking, q: Query, selected: SelectedPostings) -> None:
    """Works through a window of rows at a time. Lists that cannot make a hit alone only add to rows already found."""
    p = selected.postings
    rows = selected.rows
    sums = r.sums
    found = r.found
    postings = p.postings
    lengths = p.lengths
    base = r.k1 * (1 - r.b)
    slope = r.k1 * r.b * r.documents / r.words
    lists = _open(r, p, base, slope)
    for first in range(0, selected.segment.rows if lists else 0, len(sums)):
        least = -q.distances[0] * SLACK if q.count == q.k else 0.0
        count = 0
        for i in range(lists):
            essential = r.bounds[i] >= least
            weight = r.weights[i]
            if not essential and count == 0:
                break
            start = _seek(postings, r.cursors[i], r.stops[i], first)
            stop = r.cursors[i] = _seek(postings, start, r.stops[i], first + len(sums))
            if not essential and stop - start > count:
                count = _prune(r, count, least - r.bounds[i])
            if essential:
                for at in range(start, stop):
                    row = postings[2 * at]
                    if len(rows) == 0 or has_bit(rows, row):
                        found[count] = row - first
                        count += sums[row - first] == 0
                        sums[row - first] += _score(weight, postings[2 * at + 1], lengths[row], base, slope)
            elif stop - start < 16 * count:
                for at in range(start, stop):
                    row = postings[2 * at]
                    if sums[row - first] > 0:
                        sums[row - first] += _score(weight, postings[2 * at + 1], lengths[row], base, slope)
            else:
                for j in range(count):
                    row = first + found[j]
                    at = _seek(postings, start, stop, row)
                    if at < stop and postings[2 * at] == row:
                        sums[row - first] += _score(weight, postings[2 * at + 1], lengths[row], base, slope)
        for j in range(count):
            if -sums[found[j]] <= q.cutoff:
                offer_row(q, -sums[found[j]], key_of(selected.segment, first + found[j]))
            sums[found[j]] = 0


@kernel
def search(r: Ranking, q: Query, selections: I64) -> int:
    """Finds the best rows of these selections. A hit's distance is its score, negated."""
    size = r.query.ends[1]
    for i in range(size):
        r.order[i] = r.frequencies[i] << 32 | i
    _sort(r.order, size)
    begin(q)
    for i in range(len(selections) if r.words else 0):
        _rank(r, q, selected_at(selections[i]))
    finish(q)
    return q.count
