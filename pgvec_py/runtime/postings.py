"""Text rows in memory: collecting their terms, keeping pending ones searchable, and ranking selections by BM25."""

from __future__ import annotations

from array import array

from pgvec_py.core.errors import OVER_LIMIT, PgvecError
from pgvec_py.core.options import BM25_DEFAULTS
from pgvec_py.runtime.keys import KeyKind
from pgvec_py.runtime.library import library
from pgvec_py.runtime.memory import allocate
from pgvec_py.runtime.pending import Pending
from pgvec_py.runtime.records import Records
from pgvec_py.runtime.search import Searcher

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from pgvec_py.core.options import Spec
    from pgvec_py.runtime.segment import Selection

WINDOW = 4096  # rows whose sums fit the first-level cache
MAX_QUERY_WORDS = 2_000_000
BY_TERM = {"terms": "q", "most": "i", "shortest": "i"}


def _grown(old: Any, count: int, code: str) -> Any:
    larger = allocate(count, code)
    if old is not None:
        larger[: len(old)] = old
    return larger


class Terms:
    """The terms and lengths of the rows added so far. The caller keeps the triples; see `kernels.inverting`."""

    def __init__(self) -> None:
        self.struct, self.rows = library("postings").Postings(), 0
        self.sizes: Any = None  # by term: its rows
        self.reserve(1, 1)

    def reserve(self, rows: int, terms: int) -> None:
        """Makes room for this many more."""
        struct, held = self.struct, self.struct.held
        if self.rows + rows > struct.lengths_length:
            struct.set(lengths=_grown(held.get("lengths"), 2 * self.rows + rows, "i"))
        if struct.term_count + terms > struct.terms_length:
            room = max(2 * struct.terms_length, struct.term_count + terms)
            struct.set(**{name: _grown(held.get(name), room, code) for name, code in BY_TERM.items()})
            self.sizes = _grown(self.sizes, room, "q")
            self.index(room)

    def index(self, room: int) -> None:
        self.struct.set(term_slots=allocate(2 * room + 1, "i"))
        library("inverting").index_terms(self.struct)

    def add(self, datums: Sequence[bytes]) -> Any:
        """Adds a row for each datum, and returns their triples."""
        records = Records()
        entries = records.read_datums(datums)
        self.reserve(len(datums), entries)
        triples = allocate(3 * entries, "i")
        library("inverting").add_records(self.struct, self.sizes, records.struct, self.rows, triples)
        self.rows += len(datums)
        return triples

    def starts(self) -> Any:
        starts = allocate(self.struct.term_count + 1, "q")
        library("inverting").add_up(self.sizes, starts)
        return starts


class PendingTexts(Pending):
    def __init__(self, spec: Spec, key_kind: KeyKind) -> None:
        super().__init__(spec, key_kind)
        self._terms, self._triples = Terms(), bytearray()

    def _store(self, keys: Sequence[Any], datums: Sequence[bytes]) -> Sequence[Any]:
        self._triples += self._terms.add(datums)
        return keys

    def selection(self) -> Selection:
        selection, terms, starts = super().selection(), self._terms.struct, self._terms.starts()
        postings = allocate(2 * starts[-1], "i")
        library("inverting").invert(self._triples, 0, terms.term_count, bytearray(starts), 0, postings)
        selection.segment.method_struct = library("postings").Postings(
            term_count=terms.term_count, starts=starts, postings=postings, **terms.held
        )
        return selection


class Shares:
    """Selections as the kernels take them. A selection keeps its share, and so what has been counted of its rows."""

    def __init__(self, selections: Sequence[Selection]) -> None:
        self.source, self.rows = selections, sum(selection.count for selection in selections)
        self._addresses = array("q", [_share(selection).address for selection in selections if selection.count])
        self.address, self.size = self._addresses.buffer_info()


def _share(selection: Selection) -> Any:
    if selection.share is None:
        segment = selection.segment
        share = library("postings").Share(
            segment=segment.struct, postings=segment.method_struct, documents=selection.count, words=-1
        )
        if selection.count < segment.struct.rows:
            share.set(rows=selection.rows, frequencies=allocate(segment.method_struct.term_count, "i"))
        selection.share = share
    return selection.share


class Ranker(Searcher):
    """Load a query, gather statistics, then search."""

    def __init__(self, spec: Spec, key_kind: KeyKind) -> None:
        super().__init__("ip", 0, key_kind)  # whose distances are used as they are
        kernels, settings = library("postings"), BM25_DEFAULTS | spec.options
        self._records, self._room = Records(), 0
        self._ranking = kernels.Ranking(
            query=self._records.struct,
            k1=settings["k1"],
            b=settings["b"],
            sums=allocate(WINDOW, "d"),
            found=allocate(WINDOW + 1, "i"),
        )
        self._gather, self._search = kernels.gather.raw, kernels.search.raw
        self._shares = Shares([])
        self.loaded: object = None  # whoever loaded the query may mark it

    def load(self, datum: bytes) -> int:
        """Returns the number of distinct words."""
        self.loaded, self.gathered = None, False
        words = self._records.read_datum(datum)
        if words > MAX_QUERY_WORDS:
            raise PgvecError(OVER_LIMIT, f"the query has {words} distinct words; the limit is {MAX_QUERY_WORDS}")
        if words >= self._room:
            self._room = 2 * words + 64
            codes = dict.fromkeys(("frequencies", "order", "cursors", "stops"), "q") | {"weights": "d", "bounds": "d"}
            self._ranking.set(**{name: allocate(self._room, code) for name, code in codes.items()})
        return words

    def _shares_of(self, selections: Sequence[Selection]) -> Shares:
        if selections is not self._shares.source:
            self._shares = Shares(selections)
        return self._shares

    def gather(self, selections: Sequence[Selection]) -> None:
        shares = self._shares_of(selections)
        self._gather(self._ranking.address, shares.address, shares.size, not self.gathered)
        self.gathered = True

    def search(self, selections: Sequence[Selection], k: int) -> int:
        """The number of hits, which are then in `keys` and `distances`. Statistics have been gathered."""
        shares = self._shares_of(selections)
        query = self.reserve(0, min(k, shares.rows) or 1)
        count = self._search(self._ranking.address, query.address, shares.address, shares.size)
        if count < 0:
            raise IndexError("a kernel went out of bounds")
        return count
