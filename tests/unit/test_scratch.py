"""Scratch arrays lie in nameless files."""

import errno
import os
import resource

import pytest

from pgvec_py.runtime.files import scratch_array


@pytest.mark.parametrize("size", [0, 1, 4097, 5 << 20])
def test_a_scratch_array_is_zeroed_and_leaves_no_trace(tmp_path, size):
    folder = tmp_path / "missing"
    descriptors = os.listdir("/proc/self/fd")
    array = scratch_array(str(folder), size)
    assert array.tobytes() == bytes(size)
    array[:] = b"x" * size
    assert array.tobytes() == b"x" * size
    assert len(os.listdir("/proc/self/fd")) == len(descriptors)
    assert not list(folder.glob("*"))
    del array
    with open("/proc/self/maps") as maps:
        assert str(folder) not in maps.read()


def test_want_of_space_is_an_error(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(OSError, match=os.strerror(errno.EFBIG)):
            scratch_array(str(tmp_path), 2 << 20)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
