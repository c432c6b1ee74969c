"""The benchmark's data sets, built from Debian packages and cached with their exact answers."""

import gzip
import json
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from platformdirs import user_cache_path

from benchmarks import corpora
from benchmarks.corpora import Matrix

CACHE = user_cache_path("pgvec") / "benchmarks"
QUERIES = 1000
TRUTH = 1000
MPNET_ROWS = 60_000  # embedding them takes about five minutes of one core
PHOTOS = ("mate-backgrounds", "ukui-wallpapers", "plasma-workspace-wallpapers", "opencv-doc")


@dataclass
class Dataset:
    name: str
    metric: str
    rows: Matrix
    queries: Matrix
    truth: NDArray[np.int64]  # the TRUTH nearest row numbers of each query, nearest first

    def cut(self, count: int) -> "Dataset":
        """The first rows and a few queries, for a quick run."""
        rows, queries = self.rows[:count], self.queries[:50]
        return Dataset(f"{self.name}_{len(rows)}", self.metric, rows, queries, exact(rows, queries, metric=self.metric))

    def distances(self, query: Matrix, ids: NDArray[np.int64]) -> NDArray[np.float64]:
        """Distances that order the rows as the metric does. The rows of the cosine sets have unit length."""
        if self.metric == "ip":
            return -(self.rows[ids].astype(np.float64) @ query)
        return np.linalg.norm(self.rows[ids].astype(np.float64) - query, axis=1)

    def recalls(self, answers: list[list[int]], k: int, truth: NDArray[np.int64] | None = None) -> NDArray[np.float64]:
        """Each query's share of the k nearest that was found; a row that ties with the k-th counts."""
        shares = []
        for query, ids, best in zip(self.queries, answers, self.truth if truth is None else truth, strict=False):
            limit = self.distances(query, best[:k]).max()
            found = self.distances(query, np.array(ids[:k], dtype=np.int64)) <= limit + 1e-6 * abs(limit)
            shares.append(found.sum() / len(best[:k]))
        return np.array(shares)

    def recall(self, answers: list[list[int]], k: int, truth: NDArray[np.int64] | None = None) -> float:
        return float(self.recalls(answers, k, truth).mean())


def exact(rows: Matrix, queries: Matrix, k: int = TRUTH, metric: str = "l2") -> NDArray[np.int64]:
    """Row numbers of each query's k nearest rows, in float64."""
    k = min(k, len(rows))
    wide = rows.astype(np.float64)
    half_norms = 0 if metric == "ip" else np.einsum("ij,ij->i", wide, wide) / 2
    result = []
    for block in np.array_split(queries, max(1, len(queries) // 50)):
        scores = half_norms - block.astype(np.float64) @ wide.T
        best = np.argpartition(scores, k - 1, axis=1)[:, :k]
        result.append(np.take_along_axis(best, np.take_along_axis(scores, best, 1).argsort(1), 1))
    return np.concatenate(result)


def debian(package: str) -> Path:
    """The unpacked files of a Debian package. Nothing is installed, so no root is needed."""
    folder = CACHE / "debian" / package
    if not (folder / "usr").exists():
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(["apt-get", "-qq", "download", package], cwd=folder, check=True)
        archive = next(folder.glob("*.deb"))
        subprocess.run(["dpkg-deb", "-x", archive, folder], check=True)
        archive.unlink()
    return folder


def wordnet_texts() -> tuple[list[str], list[str]]:
    """Every synset as "word: definition", and QUERIES of the example sentences."""
    definitions, examples = wordnet_examples()
    return definitions, [text for text, _ in examples]


def wordnet_examples() -> tuple[list[str], list[tuple[str, int]]]:
    """The same, with the number of each example's synset."""
    definitions, examples = [], []
    for part in ("noun", "verb", "adj", "adv"):
        for line in (debian("wordnet-base") / f"usr/share/wordnet/data.{part}").read_text().splitlines():
            if not line.startswith(" "):
                head, _, gloss = line.partition("|")
                word = head.split()[4].replace("_", " ")
                definitions.append(f"{word}: {gloss.split(chr(34))[0].strip(' ;')}")
                examples += [(text, len(definitions) - 1) for text in re.findall(r'"([^"]+)"', gloss)]
    return definitions, [examples[i] for i in np.random.default_rng(0).permutation(len(examples))[:QUERIES]]


def squad(folder: Path) -> tuple[list[dict[str, Any]], ...]:
    """The paragraphs, with `id` and `text`; and the questions, with `text` and the id of their `paragraph`."""
    paths = (folder / f"squad_dev_{part}.jsonl" for part in ("paragraphs", "questions"))
    return tuple([json.loads(line) for line in path.read_bytes().splitlines()] for path in paths)


def _wordnet() -> tuple[Matrix, Matrix]:
    definitions, examples = wordnet_texts()
    return _embed(definitions), _embed(examples)


def _mpnet() -> tuple[Matrix, Matrix]:
    """A sample of the same texts, in the 768 dimensions of a larger model."""
    from benchmarks.mpnet import embed

    definitions, examples = wordnet_texts()
    picks = np.sort(np.random.default_rng(0).permutation(len(definitions))[:MPNET_ROWS])
    vectors = embed([definitions[i] for i in picks] + examples)
    return vectors[:MPNET_ROWS], vectors[MPNET_ROWS:]


def _wide() -> tuple[Matrix, Matrix]:
    """A stand-in for large embeddings: wordnet, rotated into 1,536 dimensions."""
    wordnet = load("wordnet")
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(1536, 384)))[0].T.astype(np.float32)
    return wordnet.rows @ basis, wordnet.queries @ basis


def _fashion() -> tuple[Matrix, Matrix]:
    def images(part: str) -> Matrix:
        path = next(debian("dataset-fashion-mnist").rglob(f"{part}-images-idx3-ubyte.gz"))
        return np.frombuffer(gzip.decompress(path.read_bytes())[16:], np.uint8).reshape(-1, 784).astype(np.float32)

    return images("train"), images("t10k")[:QUERIES]


def _photos(longest: int, *, colour: bool) -> Iterator[NDArray[np.uint8]]:
    import cv2

    for path in sorted(p for package in PHOTOS for p in debian(package).rglob("*.jpg") if not p.is_symlink()):
        image = cv2.imread(str(path), cv2.IMREAD_COLOR if colour else cv2.IMREAD_GRAYSCALE)
        if image is not None:
            shrink = min(1.0, longest / max(image.shape))
            yield cv2.resize(image, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)


def _held_out(parts: list[NDArray[np.uint8]], count: int) -> tuple[Matrix, Matrix]:
    # Some wallpapers ship twice, and a query with a stored twin would be too easy.
    rows = np.random.default_rng(0).permutation(np.unique(np.concatenate(parts), axis=0))[: QUERIES + count]
    return rows[QUERIES:].astype(np.float32), rows[:QUERIES].astype(np.float32)


def _patches() -> tuple[Matrix, Matrix]:
    """Tiles of 8 x 8 colour pixels. Skies and edges make near neighbours lie at very unequal distances."""
    parts = []
    for image in _photos(256, colour=True):
        down, across = image.shape[0] // 8, image.shape[1] // 8
        parts.append(image[: 8 * down, : 8 * across].reshape(down, 8, across, 24).swapaxes(1, 2).reshape(-1, 192))
    return _held_out(parts, 200_000)


def _sift() -> tuple[Matrix, Matrix]:
    import cv2

    sift = cv2.SIFT.create(nfeatures=40_000, contrastThreshold=0.005)
    parts = []
    for image in _photos(2560, colour=False):
        features = sift.detectAndCompute(image, None)[1]
        if features is not None:
            parts.append(features.astype(np.uint8))
    return _held_out(parts, 1_000_000)


def _manual() -> tuple[list[str], list[str], list[str]]:
    """Chunks of the Python manual, the pages that they are from, and the pages of the PostgreSQL manual."""
    chunks: list[str] = []
    stored = []
    for page in corpora.pages(debian("python3.11-doc")):
        if len(chunks) < corpora.CHUNKS:
            chunks += corpora.chunks(page)
            stored.append(page)
    return chunks, stored, corpora.pages(debian("postgresql-doc-15"))


def _chunks() -> tuple[Matrix, Matrix]:
    """The queries are sentences of the stored pages."""
    chunks, stored, _ = _manual()
    return _embed(chunks), _embed(corpora.sentences(stored, QUERIES))


def _embed(texts: list[str]) -> Matrix:
    from pgvec_py.embedding import Embedder

    return Embedder()(texts)


SOURCES: dict[str, tuple[str, Callable[[], tuple[Matrix, Matrix]]]] = {
    "wordnet": ("cosine", _wordnet),
    "mpnet": ("cosine", _mpnet),
    "fashion": ("l2", _fashion),
    "sift": ("l2", _sift),
    "wide": ("cosine", _wide),
    "patches": ("l2", _patches),
    "chunks": ("cosine", _chunks),
    "chunks_other_topics": ("cosine", lambda: (load("chunks").rows, _embed(corpora.sentences(_manual()[2], QUERIES)))),
    "chunks_other_source": ("cosine", lambda: (load("chunks").rows, _embed(wordnet_texts()[1]))),
    "groups": ("cosine", lambda: corpora.grouped(20, QUERIES)[:2]),
    "groups_new": ("cosine", lambda: corpora.grouped(20, QUERIES)[::2]),
    "items": ("ip", lambda: corpora.items_and_users(QUERIES)),
}


def load(name: str) -> Dataset:
    metric, source = SOURCES[name]
    path = CACHE / f"{name}.npz"
    if not path.exists():
        print(f"building the data set {name}", file=sys.stderr)
        CACHE.mkdir(parents=True, exist_ok=True)
        rows, queries = source()
        partial = path.with_suffix(".partial.npz")
        np.savez(partial, rows=rows, queries=queries, truth=exact(rows, queries, metric=metric))
        partial.rename(path)
    with np.load(path) as saved:
        return Dataset(name, metric, saved["rows"], saved["queries"], saved["truth"])
