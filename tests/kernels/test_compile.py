"""Kernels for processors other than this one."""

import platform
import subprocess

import pytest

from pgvec_py.kernels.toolchain import target
from pgvec_py.kernels.toolchain.compile import compile_module


@pytest.mark.system  # for objdump
@pytest.mark.skipif(platform.machine() != "x86_64", reason="llvmlite emits code for its own architecture alone")
@pytest.mark.parametrize("flag", ["avx512_vnni", "avx_vnni"])
def test_vnni_is_used_where_the_processor_has_it(flag):
    level = next(level for level in target.X86_LEVELS if flag in level[2].split())
    folder = compile_module("search", level, linker=None)
    listing = subprocess.run(["objdump", "-d", folder / "search.o"], capture_output=True, text=True).stdout
    lines = [line for line in listing.splitlines() if "vpdpbusd" in line]
    assert lines and all(("zmm" if flag == "avx512_vnni" else "ymm") in line for line in lines)
