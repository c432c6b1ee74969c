"""Kernels for machines other than this one."""

import os
import platform
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse

from pgvec_py import text
from pgvec_py.kernels.toolchain import target
from pgvec_py.kernels.toolchain.compile import compile_module

WITHOUT_A_LINKER = """
import sys, scipy.sparse
from pgvec_py import text
sys.stdout.buffer.write(text.project(scipy.sparse.eye(20), 64).tobytes())
assert "pgvec_py.kernels.toolchain.unlinked" in sys.modules
"""


def test_a_client_needs_no_linker(tmp_path):
    environment = os.environ | {"PATH": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", WITHOUT_A_LINKER], env=environment)
    np.testing.assert_array_equal(np.frombuffer(output, np.float32), text.project(scipy.sparse.eye(20), 64).ravel())


@pytest.mark.system  # for objdump
@pytest.mark.skipif(platform.machine() != "x86_64", reason="llvmlite emits code for its own architecture alone")
@pytest.mark.parametrize("flag", ["avx512_vnni", "avx_vnni"])
def test_vnni_is_used_where_the_processor_has_it(flag):
    level = next(level for level in target.X86_LEVELS if flag in level[2].split())
    folder = compile_module("search", level, linker=None)
    listing = subprocess.run(["objdump", "-d", folder / "search.o"], capture_output=True, text=True).stdout
    lines = [line for line in listing.splitlines() if "vpdpbusd" in line]
    assert lines and all(("zmm" if flag == "avx512_vnni" else "ymm") in line for line in lines)
