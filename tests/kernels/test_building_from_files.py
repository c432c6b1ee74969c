"""A segment is the same, and finds its rows, whether its build's arrays were in memory or in files."""

import numpy as np
import pytest

from pgvec_py.build import points, segment_builder, workspace
from pgvec_py.core.options import Spec
from pgvec_py.runtime.files import CacheFile
from pgvec_py.runtime.keys import INTEGER_KEYS, TEXT_KEYS
from pgvec_py.runtime.segment import Segment, Selection
from pgvec_py.runtime.workers import Workers
from tests.helpers.brute_force import clustered

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize(
    ("method", "metric", "key_kind"),
    [
        ("hnsw", "l2", INTEGER_KEYS),
        ("hnsw", "ip", TEXT_KEYS),
        ("ivf", "l2", TEXT_KEYS),
        ("kdtree", "l2", INTEGER_KEYS),
    ],
)
def test_memory_does_not_change_a_segment(tmp_path, monkeypatch, method, metric, key_kind):
    monkeypatch.setattr(workspace, "SMALL_BYTES", 4096)
    monkeypatch.setattr(workspace, "SPAN", 1000)
    monkeypatch.setattr(points, "SPAN", 1000)
    monkeypatch.setattr(segment_builder, "HELD_KEY_BYTES", 5000)
    rows = clustered(5000, 24)[np.random.default_rng(0).integers(5000, size=6000)]  # many come more than once
    keys = [str(key) if key_kind.is_text else key for key in range(len(rows))]
    headers = []
    for memory in (0, 1 << 30):
        spec = Spec(method, metric, 24, 0.95, {})
        with segment_builder.SegmentBuilder(spec, key_kind, str(tmp_path), Workers()) as builder:
            for start in range(0, len(rows), 500):
                builder._add(keys[start : start + 500], rows[start : start + 500])
            headers.append(builder.finish(memory))
    assert headers[0]["checksum"] == headers[1]["checksum"]

    segment = Segment(headers[0], CacheFile(str(tmp_path), headers[0]).open())
    vectors = np.frombuffer(segment.arrays["vectors"], np.float32).reshape(-1, 24)
    assert len(vectors) == len(np.unique(rows, axis=0))
    ((handles, nodes),) = Selection(segment).blocks(8192)
    stored = np.array(key_kind.from_handles(handles)).astype(int)
    assert sorted(stored) == list(range(len(rows)))
    assert np.array_equal(vectors[np.asarray(nodes)], rows[stored])
