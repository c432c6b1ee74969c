"""What Python is told about the kernels must match their source."""

import re

import pytest

from pgvec_py.core.methods import METHODS, TEXT_METHODS, method_named
from pgvec_py.kernels.toolchain import stubs
from pgvec_py.kernels.toolchain.compile import SOURCES


def test_the_committed_stub_is_current():
    assert stubs.STUB.read_text() == stubs.stub_text(), "Run `python -m pgvec_py.kernels.toolchain.stubs`."


@pytest.mark.parametrize("name", [*METHODS, *TEXT_METHODS])
def test_a_description_names_structs_that_exist(name):
    method = method_named(name)
    for module, struct in filter(None, [method.kernel, *method.inner_structs.values()]):
        assert f"class {struct}(Struct):" in SOURCES[module].read_text()


def test_kernels_import_only_what_the_compile_cache_covers():
    for path in set(SOURCES.values()) - {SOURCES["stubs"]}:
        for module in re.findall(r"^(?:from|import) (pgvec_py\S*)", path.read_text(), re.MULTILINE):
            assert ".kernels" in module or module == "pgvec_py.core.constants", path
