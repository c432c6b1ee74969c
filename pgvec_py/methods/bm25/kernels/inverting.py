"""Builds posting lists: rows become triples of term number, row and count, which a counting sort then groups."""

from pgvec_py.kernels.text.hashes import plus, splitmix64
from pgvec_py.kernels.text.records import Records
from pgvec_py.kernels.toolchain.abi import I32, I64, inline, kernel
from pgvec_py.methods.bm25.kernels.postings import Postings, slot_of


@inline
def _enter(p: Postings, sizes: I64, term: int, row: int, count: int, triples: I32, at: int) -> None:
    slot = slot_of(p, term)
    if p.term_slots[slot] == 0:
        p.terms[p.term_count], p.shortest[p.term_count] = term, p.lengths[row]
        p.term_count += 1
        p.term_slots[slot] = p.term_count
    number = p.term_slots[slot] - 1
    sizes[number] += 1
    p.most[number], p.shortest[number] = max(p.most[number], count), min(p.shortest[number], p.lengths[row])
    triples[3 * at] = number
    triples[3 * at + 1] = row
    triples[3 * at + 2] = count


@kernel
def index_terms(p: Postings) -> int:
    """Fills a new term_slots."""
    for number in range(p.term_count):
        p.term_slots[slot_of(p, p.terms[number])] = number + 1
    return 0


@kernel
def add_records(p: Postings, sizes: I64, records: Records, first_row: int, triples: I32) -> int:
    """Adds records as rows. `sizes` counts each term's rows. There must be room for every feature to be a new term."""
    for i in range(records.size):
        for entry in range(records.ends[i], records.ends[i + 1]):
            p.lengths[first_row + i] += int(records.counts[entry])
        for entry in range(records.ends[i], records.ends[i + 1]):
            _enter(p, sizes, records.hashes[entry], first_row + i, int(records.counts[entry]), triples, entry)
    return records.ends[records.size]


@kernel
def add_postings(p: Postings, sizes: I64, source: Postings, first: int, last: int, rows: I32, triples: I32) -> int:
    """Adds the source's terms from `first` to `last`. `rows` has the new number of each of its rows, or -1."""
    count = 0
    for number in range(first, last):
        for at in range(source.starts[number], source.starts[number + 1]):
            row = rows[source.postings[2 * at]]
            if row >= 0:
                _enter(p, sizes, source.terms[number], row, source.postings[2 * at + 1], triples, count)
                count += 1
    return count


@kernel
def add_up(sizes: I64, starts: I64) -> int:
    for number in range(len(starts) - 1):
        starts[number + 1] = starts[number] + sizes[number]
    return starts[len(starts) - 1]


@kernel
def invert(triples: I32, first: int, last: int, cursors: I64, origin: int, postings: I32) -> int:
    """Writes the postings of the terms from `first` to `last`. `cursors` begins as their starts."""
    for i in range(0, len(triples), 3):
        number = triples[i]
        if first <= number < last:
            at = 2 * (cursors[number] - origin)
            postings[at], postings[at + 1] = triples[i + 1], triples[i + 2]
            cursors[number] += 1
    return 0


@kernel
def fingerprint(p: Postings, rows: I64) -> int:
    """Sets, for each row, a number that depends on its terms, their counts and its length."""
    for row in range(len(rows)):
        rows[row] = p.lengths[row]
    for number in range(p.term_count):
        for at in range(p.starts[number], p.starts[number + 1]):
            row = p.postings[2 * at]
            rows[row] = plus(rows[row], splitmix64(p.terms[number]), p.postings[2 * at + 1])
    return 0
