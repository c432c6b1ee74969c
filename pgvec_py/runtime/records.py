"""Records of features and counts, in the form that kernels take."""

from __future__ import annotations

from array import array

from pgvec_py.core.constants import MALFORMED
from pgvec_py.core.errors import BAD_DATA, PgvecError
from pgvec_py.runtime.library import library
from pgvec_py.runtime.memory import allocate

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from pgvec_py.runtime.types import Buffer

ENTRY_BYTES = 8  # the least that a feature takes in a datum


class Records:
    """Reads records of features and counts into the struct that kernels take.

    Each `read` replaces the last one's records, and returns the number of entries. An entry is one distinct feature
    of one record.
    """

    def __init__(self) -> None:
        self.struct = library("records").Records()
        self.text = b""
        self._read_datum = library("records").read_datum.raw
        self._entries = self._records = -1

    def _reserve(self, entries: int, records: int) -> None:
        if entries > self._entries:
            self._entries = entries = max(entries, 64, 2 * self._entries)
            self.struct.set(
                slots=allocate(2 * entries, "i"),
                starts=allocate(entries, "q"),
                sizes=allocate(entries, "q"),
                counts=allocate(entries, "d"),
                hashes=allocate(entries, "q"),
            )
        if records > self._records:
            self._records = records
            self.struct.set(ends=allocate(records + 1, "q"))

    def read_datum(self, datum: bytes, is_json: bool = False) -> int:
        """Reads one record from the body of a jsonb object, or from what pgvec._words gives."""
        self.text = datum
        self._reserve(len(datum) // ENTRY_BYTES, 1)
        return self._checked(self._read_datum(self.struct.address, datum, len(datum), is_json))

    def read_datums(self, datums: Sequence[bytes], is_json: bool = False) -> int:
        self.text = b"".join(datums)
        self._reserve(len(self.text) // ENTRY_BYTES, len(datums))
        sizes = array("q", map(len, datums))
        return self._checked(library("records").read_datums(self.struct, self.text, sizes, is_json))

    @staticmethod
    def pack(features: Sequence[Any]) -> tuple[bytes, array[int]]:
        """Returns the bytes of features, each a str or bytes, end to end; and their sizes."""
        try:
            joined = "".join(features)
        except TypeError:
            joined = None
        if joined is not None and joined.isascii():
            text = joined.encode()
        else:
            features = features if set(map(type, features)) == {bytes} else list(map(_encoded, features))
            text = b"".join(features)
        return text, array("q", list(map(len, features)))

    def read_lists(self, lengths: Sequence[int], features: Sequence[str | bytes], counts: Buffer) -> int:
        """Reads records, of which the r-th has the next lengths[r] of `features` and of `counts`, which are float64."""
        text, sizes = self.pack(features)
        if not sum(lengths) == len(sizes) == len(counts):
            raise PgvecError(BAD_DATA, f"there are {len(sizes)} features and {len(counts)} counts; expected as many")
        return self.read_packed(array("q", lengths), text, b"", sizes, counts)

    def read_packed(self, lengths: Buffer, text: bytes, starts: Buffer, sizes: Buffer, counts: Buffer) -> int:
        """Reads records whose features lie in `text`: end to end, or at `starts` if there are any."""
        self.text = text
        self._reserve(len(sizes), len(lengths))
        return self._checked(library("records").read_lists(self.struct, text, lengths, starts, sizes, counts))

    def feature(self, entry: int) -> bytes:
        start = self.struct.held["starts"][entry]
        return self.text[start : start + self.struct.held["sizes"][entry]]

    def _checked(self, result: int) -> int:
        """Passes on the number of entries that a kernel returned, or raises the error that it stands for."""
        if result == MALFORMED:
            raise PgvecError(BAD_DATA, "the features are neither text nor a JSON object of {feature: count}")
        if result < 0:
            name = self.feature(-1 - result).decode(errors="replace")
            count = self.struct.held["counts"][-1 - result]
            found = "not a number" if count != count else f"{count:g}"
            raise PgvecError(BAD_DATA, f"the count of feature {name!r:.80} is {found}; expected a finite number >= 0")
        return result


def _encoded(feature: object) -> bytes:
    if not isinstance(feature, str | bytes):
        raise PgvecError(BAD_DATA, f"a feature is {feature!r:.80}; expected a str or bytes")
    return feature.encode() if isinstance(feature, str) else feature
