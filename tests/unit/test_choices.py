"""Which method builds a segment, and whether a search uses it or scans."""

from types import SimpleNamespace

import pytest

from pgvec_py.build.choose import choose
from pgvec_py.core.constants import CALIBRATED
from pgvec_py.core.methods import METHODS
from pgvec_py.core.options import Spec
from pgvec_py.runtime.search import _method_search, _scans_quickly

NODES = 100_000


@pytest.mark.parametrize(
    ("asked", "dims", "nodes", "expected"),
    [
        ("lsh", 128, 10, "lsh"),
        ("auto", 3, 256, "flat"),
        ("auto", 3, 257, "kdtree"),
        ("auto", 10, NODES, "kdtree"),
        ("auto", 11, NODES, "hnsw"),
        ("auto", 128, 4096, "flat"),
        ("auto", 128, 4097, "hnsw"),
        ("auto", 128, 100_000_000, "hnsw"),
    ],
)
def test_the_method_of_a_segment(asked, dims, nodes, expected):
    assert choose(Spec(asked, "l2", dims, 0.95, {}), nodes)[0] == expected


def segment(method, nibbles=0, **header):
    return SimpleNamespace(
        method=METHODS[method],
        header=header,
        struct=SimpleNamespace(nodes=NODES, nibbles_length=nibbles),
        last_efforts=None,
        method_struct=SimpleNamespace(address=1),
        search=1,
    )


def rule(k):
    return {
        "k": k,
        "contrasts": [0.1, 0.5],
        "gains": [4, 1],
        "curve": [[k, 0.8, 30 * k], [4 * k, 0.99, 100 * k]],
        "steady_effort": 0,
        "cutoff_factor": 1,
        "far_work": [[k, 50 * k], [100 * k, 3000 * k]],
    }


def scans(segment, eligible=NODES, recall=0.95, **options):
    return _method_search(segment, eligible, 10, recall, options, None) is None


def test_a_graph_is_searched_unless_a_filter_leaves_few_rows():
    graph = segment("hnsw", rules=[rule(10), rule(100)])
    assert not scans(graph)
    assert not scans(graph, eligible=NODES // 2)
    assert scans(graph, eligible=NODES // 100)
    assert _method_search(graph, NODES, 10, 0.95, {}, None)[1].flags == CALIBRATED


def test_only_a_scan_promises_a_recall_of_one():
    assert scans(segment("hnsw", rules=[rule(10), rule(100)]), recall=1)


def test_only_many_matches_of_an_approximate_search_are_scanned_on_four_bits():
    graph = segment("hnsw", nibbles=1)
    assert _scans_quickly(graph, 5000, 10, 0.95, {})
    assert not _scans_quickly(graph, 500, 10, 0.95, {})
    assert not _scans_quickly(graph, 5000, 10, 1, {})
    assert not _scans_quickly(graph, 5000, 10, 0.95, {"ef": 100})
    assert not _scans_quickly(segment("hnsw"), 5000, 10, 0.95, {})


def test_a_segment_with_no_calibration_is_scanned():
    assert scans(segment("hnsw"))


def test_a_given_effort_is_followed_unless_a_filter_makes_it_dear():
    assert not scans(segment("hnsw"), ef=10 * NODES)
    assert scans(segment("hnsw"), eligible=NODES // 100, ef=100)


def test_an_exact_tree_is_searched_only_if_it_prunes():
    assert not scans(segment("kdtree", scored=NODES // 100), recall=1)
    assert scans(segment("kdtree", scored=NODES // 2))
