"""Buffers that kernels can use: their addresses, zeroed scratch space, and mapped files."""

from __future__ import annotations

import ctypes
import mmap
import os
import sys
from struct import pack

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection
    from typing import Any, Literal, TypeAlias, overload

    from pgvec_py.runtime.types import Buffer

    IntegerCode: TypeAlias = Literal["B", "i", "q"]  # item types, as the module `struct` spells them
    FloatCode: TypeAlias = Literal["f", "d"]

HUGE_PAGE = 2 << 20
PAGE = 4096
CLOSE_ON_EXEC = 1  # MFD_CLOEXEC
libc = ctypes.CDLL(None, use_errno=True)
libc.mmap.restype = ctypes.c_ssize_t
libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long)
libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)
libc.madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
# ctypes gives no address for a read-only buffer. NumPy does, but importing it makes a first search 3.4 times as long.
_Buffer = ctypes.c_size_t * 10  # Py_buffer: the address, the owner, the size, and more
_get_buffer = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p, ctypes.c_int)(
    ("PyObject_GetBuffer", ctypes.pythonapi)
)
_release_buffer = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyBuffer_Release", ctypes.pythonapi))


def locate(buffer: Buffer) -> tuple[int, int]:
    """Returns the address and size in bytes of a contiguous buffer, which the caller keeps alive."""
    if type(buffer) is bytearray and buffer:  # a third of the cost, for the masks of a filtered search
        return ctypes.addressof(ctypes.c_char.from_buffer(buffer)), len(buffer)
    view = _Buffer()
    _get_buffer(buffer, view, 0)
    _release_buffer(view)
    return view[0], view[2]


if TYPE_CHECKING:

    @overload
    def allocate(count: int, code: IntegerCode = "B") -> memoryview[int]: ...
    @overload
    def allocate(count: int, code: FloatCode) -> memoryview[float]: ...
    def allocate(count: int, code: IntegerCode | FloatCode = "B") -> memoryview[int] | memoryview[float]: ...

else:  # the overloads are kept apart because importing `typing` would slow every connection's first search

    def allocate(count: int, code: IntegerCode | FloatCode = "B") -> memoryview[int] | memoryview[float]:
        """Returns a zeroed memoryview of `count` items. A large one takes memory only where it is written."""
        size = count * memoryview(bytes(8)).cast(code).itemsize
        store = bytearray(size) if size < PAGE else mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        return memoryview(store).cast(code)


def numbers(values: Collection[float], code: IntegerCode | FloatCode = "q") -> memoryview[Any]:
    """Packs numbers into a read-only memoryview. Importing `array` would slow every connection's first search."""
    return memoryview(pack(f"{len(values)}{code}", *values)).cast(code)


def bitmap(bits: int, full: bool = False) -> bytearray:
    """Returns a bitmap of whole 64-bit words, with the first `bits` bits set if `full`."""
    size = (bits + 63) // 64 * 8
    if not full:
        return bytearray(size)
    return (bytearray(b"\xff") * (bits >> 3) + bytes([(1 << (bits & 7)) - 1])).ljust(size, b"\0")[:size]


def memory_file() -> int:
    """Returns the descriptor of an empty file that lies on no disk. conda-forge's Python lacks os.memfd_create."""
    descriptor: int = libc.memfd_create(b"pgvec", CLOSE_ON_EXEC)
    if descriptor == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


class _Memory(ctypes.Array):  # type: ignore[type-arg]  # it takes no subscript at run time in every Python
    """Bytes from some address on. One class serves every size, since ctypes would keep each `c_char * size`."""

    _type_ = ctypes.c_ubyte
    _length_ = sys.maxsize
    mapping: _Mapping


def words_at(address: int, count: int) -> memoryview:
    """Returns a view of 64-bit integers in memory that is never freed."""
    return memoryview(_Memory.from_address(address)).cast("B")[: 8 * count].cast("q")


class _Mapping:
    """Unmaps a file when the last view of it is dropped."""

    def __init__(self, address: int, size: int) -> None:
        self.address = address
        self.size = size

    def __del__(self) -> None:
        libc.munmap(self.address, self.size)


def map_file(descriptor: int, size: int, *, writable: bool = False) -> memoryview:
    """Maps a file until the last view of it goes. Unlike `mmap.mmap`, this holds no descriptor open."""
    access = mmap.PROT_READ | mmap.PROT_WRITE if writable else mmap.PROT_READ
    address = libc.mmap(None, size, access, mmap.MAP_SHARED, descriptor, 0)
    if address == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    if size >= HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE"):
        libc.madvise(address, size, mmap.MADV_HUGEPAGE)
    data = _Memory.from_address(address)
    data.mapping = _Mapping(address, size)
    view = memoryview(data).cast("B")[:size]
    return view if writable else view.toreadonly()
