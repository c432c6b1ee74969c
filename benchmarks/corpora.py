"""Data sets like an application's: rows that come in groups, and queries that are unlike the rows."""

import re
from collections.abc import Iterator
from functools import cache
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float32]
CHUNK_WORDS, CHUNK_STEP = 48, 12
CHUNKS = 60_000
GROUPED_ROWS = 100_000


class _Paragraphs(HTMLParser):
    """Collects the prose of a page."""

    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []
        self._inside = False

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._inside = self._inside or tag == "p"

    def handle_endtag(self, tag: str) -> None:
        if tag == "p":
            self._inside = False
            self.parts.append(" ")

    def handle_data(self, data: str) -> None:
        if self._inside:
            self.parts.append(data)


def pages(folder: Path) -> list[str]:
    """The prose of each HTML page below a folder, in a seeded random order."""
    texts = []
    for path in sorted(folder.rglob("*.html")):
        parser = _Paragraphs()
        parser.feed(path.read_text())
        texts.append(" ".join("".join(parser.parts).split()))
    return [texts[i] for i in np.random.default_rng(0).permutation(len(texts))]


def chunks(text: str) -> Iterator[str]:
    """Overlapping windows of a text, as a retrieval application cuts them."""
    words = text.split()
    for start in range(0, len(words) - CHUNK_WORDS + 1, CHUNK_STEP):
        yield " ".join(words[start : start + CHUNK_WORDS])


def sentences(texts: list[str], count: int) -> list[str]:
    found = sorted({part for text in texts for part in re.split(r"(?<=[.?]) ", text) if 8 <= len(part.split()) <= 30})
    return [found[i] for i in np.random.default_rng(0).permutation(len(found))[:count]]


@cache
def grouped(size: int, queries: int) -> tuple[Matrix, Matrix, Matrix]:
    """Rows in tight groups, as variants of a product are. Then queries from stored groups, and from new ones."""
    rng = np.random.default_rng(size)
    basis = rng.normal(size=(32, 128)) / 32**0.5
    centres = rng.normal(size=(GROUPED_ROWS // size + queries, 32)) @ basis
    stored, new = centres[queries:], centres[:queries]
    parts = np.repeat(stored, size, 0), stored[rng.integers(len(stored), size=queries)], new
    rows, near, far = (part + 0.15 * rng.normal(size=part.shape) for part in parts)
    return unit(rows), unit(near), unit(far)


def items_and_users(queries: int) -> tuple[Matrix, Matrix]:
    """A recommender's factors, for the inner product: items of unequal lengths, and users centred elsewhere."""
    rng = np.random.default_rng(0)
    basis = rng.normal(size=(32, 128)) / 32**0.5
    items = (rng.normal(size=(GROUPED_ROWS, 32)) @ basis + 1) * rng.lognormal(0, 0.3, (GROUPED_ROWS, 1))
    return items.astype(np.float32), (rng.normal(size=(queries, 32)) @ basis).astype(np.float32)


def unit(vectors: NDArray[np.float64]) -> Matrix:
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
