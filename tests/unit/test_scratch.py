"""Scratch arrays lie in nameless files, and a build's workspace turns to them when its memory is used up."""

import errno
import os
import resource

import numpy as np
import pytest

from pgvec_py.build.workspace import BUFFER_BYTES, SPAN, Workspace
from pgvec_py.runtime.files import scratch_array
from pgvec_py.runtime.workers import Workers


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


def test_a_workspace_is_private_while_its_allowance_lasts(tmp_path):
    def files():
        with open("/proc/self/maps") as maps:
            return maps.read().count(str(tmp_path))

    workspace = Workspace(str(tmp_path), Workers())
    workspace.allow(BUFFER_BYTES + (5 << 20))
    arrays = [workspace.zeros(2 << 20, np.uint8)[:1] for _ in range(3)]
    assert files() == 1
    del arrays[0]
    arrays.append(workspace.zeros(2 << 20, np.uint8))
    assert files() == 1


@pytest.mark.parametrize("count", [0, 1, SPAN, 3 * SPAN + 5])
def test_a_workspace_computes_as_numpy_does(tmp_path, count):
    rng = np.random.default_rng(count)
    workspace = Workspace(str(tmp_path), Workers())
    labels = rng.integers(1000, size=count, dtype=np.int32)
    order = workspace.argsort(labels)
    assert np.array_equal(order, labels.argsort(kind="stable"))
    assert np.array_equal(workspace.take(labels, order), np.sort(labels))
    assert np.array_equal(workspace.places_of(order, count), order.argsort())
    assert np.array_equal(workspace.counts(labels, 1000), np.bincount(labels, minlength=1000))
    assert np.array_equal(np.sort(workspace.sample(count, count, rng)), np.arange(count))
    assert len(np.unique(workspace.sample(count, count // 7, rng))) == count // 7
