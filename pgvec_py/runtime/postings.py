"""Text rows in memory: collecting their terms, keeping pending ones searchable, and ranking selections by BM25."""

from __future__ import annotations

from array import array

from pgvec_py.core.errors import OVER_LIMIT, PgvecError
from pgvec_py.core.options import BM25_DEFAULTS
from pgvec_py.runtime.keys import KeyKind
from pgvec_py.runtime.library import library
from pgvec_py.runtime.memory import allocate
from pgvec_py.runtime.pending import Pending, Scanned
from pgvec_py.runtime.records import Records
from pgvec_py.runtime.search import Searcher

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from pgvec_py.core.options import Spec
    from pgvec_py.runtime.memory import IntegerCode
    from pgvec_py.runtime.segment import Selection
    from pgvec_py.runtime.signatures import SelectedPostingsStruct
    from pgvec_py.runtime.types import Key

WINDOW = 4096  # rows whose sums fit the first-level cache
MAX_QUERY_WORDS = 2_000_000
TERM_BYTES = 72  # of a pending term, in all the arrays that have an item for each, with their room to grow
BY_TERM: dict[str, IntegerCode] = {"terms": "q", "most": "i", "shortest": "i"}


def _grown(old: memoryview | None, count: int, code: IntegerCode) -> memoryview:
    larger = allocate(count, code)
    if old is not None:
        larger[: len(old)] = old
    return larger


class Terms:
    """The terms and lengths of the rows added so far. The caller keeps the triples; see `kernels.inverting`."""

    def __init__(self) -> None:
        self.struct = library("postings").Postings()
        self.rows = 0
        self.sizes = allocate(0, "q")  # by term: the number of its rows
        self.reserve(1, 1)

    def reserve(self, rows: int, terms: int) -> None:
        """Makes room for this many more rows and terms."""
        struct = self.struct
        held = self.struct.held
        if self.rows + rows > struct.lengths_length:
            struct.set(lengths=_grown(held.get("lengths"), 2 * self.rows + rows, "i"))
        if struct.term_count + terms > struct.terms_length:
            room = max(2 * struct.terms_length, struct.term_count + terms)
            struct.set_fields({name: _grown(held.get(name), room, code) for name, code in BY_TERM.items()})
            self.sizes = _grown(self.sizes, room, "q")
            self.index(room)

    def index(self, room: int) -> None:
        """Rebuilds the table that finds a term by its hash, with room for this many terms."""
        self.struct.set(term_slots=allocate(2 * room + 1, "i"))
        library("inverting").index_terms(self.struct)

    def add(self, datums: Sequence[bytes]) -> memoryview:
        """Adds a row for each datum, and returns their triples."""
        records = Records()
        entries = records.read_datums(datums)
        self.reserve(len(datums), entries)
        triples = allocate(3 * entries, "i")
        library("inverting").add_records(self.struct, self.sizes, records.struct, self.rows, triples)
        self.rows += len(datums)
        return triples

    def starts(self) -> memoryview:
        """Returns where each term's postings start, and lastly their total."""
        starts = allocate(self.struct.term_count + 1, "q")
        library("inverting").add_up(self.sizes, starts)
        return starts


class PendingTexts(Pending):
    """The pending rows of a text index, inverted anew for each selection."""

    def __init__(self, spec: Spec, key_kind: KeyKind) -> None:
        super().__init__(spec, key_kind)
        self._terms = Terms()
        self._triples = bytearray()

    def _values_size(self) -> int:
        """Counts the triples, the postings that are two thirds as large, and the terms."""
        return len(self._triples) * 5 // 3 + TERM_BYTES * self._terms.struct.term_count

    def _store(self, keys: Sequence[Key], datums: Sequence[bytes]) -> Sequence[Key]:
        self._triples += self._terms.add(datums)
        return keys

    def _frozen(self) -> Scanned:
        frozen = super()._frozen()
        terms = self._terms.struct
        starts = self._terms.starts()
        postings = allocate(2 * starts[-1], "i")
        library("inverting").invert(self._triples, 0, terms.term_count, bytearray(starts), 0, postings)
        frozen.method_struct = library("postings").Postings(
            term_count=terms.term_count, starts=starts, postings=postings, **terms.held
        )
        return frozen


class TextSelections:
    """Selections as the BM25 kernels take them. A selection keeps its struct, with the counts of its rows."""

    def __init__(self, selections: Sequence[Selection]) -> None:
        self.source = selections
        self.rows = sum(selection.count for selection in selections)
        self._addresses = array("q", [_text_struct(selection).address for selection in selections if selection.count])
        self.address, self.size = self._addresses.buffer_info()


def _text_struct(selection: Selection) -> SelectedPostingsStruct:
    if selection.text_struct is None:
        segment = selection.segment
        kernels = library("postings")
        postings = segment.method_struct
        assert isinstance(postings, kernels.Postings)
        struct = kernels.SelectedPostings(
            segment=segment.struct, postings=postings, documents=selection.count, words=-1
        )
        if selection.count < segment.struct.rows:
            struct.set(rows=selection.bits(), frequencies=allocate(postings.term_count, "i"))
        selection.text_struct = struct
    return selection.text_struct


class Ranker(Searcher):
    """Ranks text rows by BM25. Call `load` with a query, then `gather`, then `search`."""

    def __init__(self, spec: Spec, key_kind: KeyKind) -> None:
        super().__init__("ip", 0, key_kind)  # whose distances are used as they are
        kernels = library("postings")
        settings = BM25_DEFAULTS | spec.options
        self._records = Records()
        self._room = 0
        self._ranking = kernels.Ranking(
            query=self._records.struct,
            k1=float(settings["k1"]),
            b=float(settings["b"]),
            sums=allocate(WINDOW, "d"),
            found=allocate(WINDOW + 1, "i"),
        )
        self._gather = kernels.gather.raw
        self._search = kernels.search.raw
        self._structs = TextSelections([])
        self.loaded: object = None  # whoever loaded the query may mark it

    def load(self, datum: bytes) -> int:
        """Takes a query as pgvec._words gives it, and returns the number of its distinct words."""
        self.loaded = None
        self.gathered = False
        words = self._records.read_datum(datum)
        if words > MAX_QUERY_WORDS:
            raise PgvecError(OVER_LIMIT, f"the query has {words} distinct words; the limit is {MAX_QUERY_WORDS}")
        if words >= self._room:
            self._room = 2 * words + 64
            self._ranking.set_fields(
                {name: allocate(self._room, "q") for name in ("frequencies", "order", "cursors", "stops")}
            )
            self._ranking.set(weights=allocate(self._room, "d"), bounds=allocate(self._room, "d"))
        return words

    def _structs_of(self, selections: Sequence[Selection]) -> TextSelections:
        if selections is not self._structs.source:
            self._structs = TextSelections(selections)
        return self._structs

    def gather(self, selections: Sequence[Selection]) -> None:
        """Adds these rows to the statistics that weigh the query's words."""
        structs = self._structs_of(selections)
        self._gather(self._ranking.address, structs.address, structs.size, not self.gathered)
        self.gathered = True

    def search(self, selections: Sequence[Selection], k: int) -> int:
        """Returns the number of hits, which are then in `keys` and `distances`. Statistics have been gathered."""
        structs = self._structs_of(selections)
        query = self.reserve(0, min(k, structs.rows) or 1)
        count = self._search(self._ranking.address, query.address, structs.address, structs.size)
        if count < 0:
            raise IndexError("a kernel went out of bounds")
        return count
