"""The registry finds methods by their folders, and imports no more than it needs."""

import subprocess
import sys

import pytest

from pgvec_py.core.methods import METHODS, TEXT_METHODS, all_options, method_named


def test_methods_are_listed_in_their_order():
    assert list(METHODS) == ["flat", "hnsw", "ivf", "lsh", "kdtree", "balltree", "annoy"]
    assert list(TEXT_METHODS) == ["bm25"]


@pytest.mark.parametrize("name", ["auto", "shared", "__pycache__", "hnsw.builder", "HNSW", ""])
def test_other_names_are_no_methods(name):
    assert name not in METHODS
    with pytest.raises(KeyError):
        method_named(name)


def test_an_option_takes_the_same_values_in_every_method():
    kinds = all_options()
    for method in (*METHODS.values(), *TEXT_METHODS.values()):
        assert method.options == {name: kinds[name] for name in method.options}


def test_a_search_imports_only_its_own_description():
    program = """
import sys
from pgvec_py.core.options import Spec, check_options
from pgvec_py.runtime import search
assert not Spec("hnsw", "l2", 3, 0.95, {}).of_text
check_options({"ef": 10}, ["ef"])
print(*sorted(name for name in sys.modules if name.startswith(("pgvec_py.methods.", "pgvec_py.build", "numpy"))))
"""
    imported = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert imported.split() == ["pgvec_py.methods.hnsw"]
