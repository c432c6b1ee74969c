"""Cache files: a segment's bytes, written once and mapped by every backend.

A finished file is named by the segment's id and checksum, and its modification time is set from the checksum. A file
that was cut short or written to since then no longer matches, and counts as missing.
"""

from __future__ import annotations

import errno
import os
from ctypes import c_int64

from pgvec_py.runtime.memory import HUGE_PAGE, libc, map_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Self

    from pgvec_py.runtime.types import Buffer, SegmentHeader

NOTHING = memoryview(b"")
START_WRITING = 2  # SYNC_FILE_RANGE_WRITE
RESERVED_AT_ONCE = 64 << 20


class CacheFile:
    """The place of one segment's file in the cache, whether or not the file is there."""

    def __init__(self, folder: str, header: SegmentHeader) -> None:
        self.path = f"{folder}/{header['id']}-{header['checksum']:08x}"
        self.size = header["size"]
        self.stamp = 1_000_000_000 + header["checksum"] % 500_000_000
        self.mapped = 0, 0, 0  # the size, modification time and inode of the file that `open` found

    def open(self) -> memoryview | None:
        """Maps the file. Returns None if it is missing or has been changed."""
        try:
            with open(self.path, "rb", buffering=0) as file:
                found = os.fstat(file.fileno())
                self.mapped = self.size, self.stamp, found.st_ino
                if found.st_size != self.size or found.st_mtime != self.stamp:
                    return None
                return map_file(file.fileno(), self.size)
        except FileNotFoundError:
            return None

    def intact(self) -> bool:
        """Says whether the file that `open` mapped is untouched. One that was deleted stays mapped, and so is."""
        try:
            found = os.stat(self.path)
        except FileNotFoundError:
            return True
        return (found.st_size, found.st_mtime, found.st_ino) == self.mapped


def _nameless_file(folder: str) -> tuple[int, bool]:
    """Returns the descriptor of a new file, and whether it can be given a name.

    On NFS, which lacks O_TMPFILE, it cannot.
    """
    try:
        return os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o600), True
    except OSError as failure:
        if failure.errno != errno.EOPNOTSUPP:
            raise
    path = f"{folder}/{os.urandom(8).hex()}"
    descriptor = os.open(path, os.O_CREAT | os.O_EXCL | os.O_RDWR, 0o600)
    _remove(path)
    return descriptor, False


def _remove(path: str) -> None:
    try:
        os.unlink(path)
    except FileNotFoundError:  # the cache may be emptied at any time
        pass


def scratch_array(folder: str, size: int) -> memoryview:
    """Returns zeroed, writable bytes that lie in a nameless file, and so take no private memory.

    The space is reserved first: a full disk is then an error here, and not SIGBUS at a store. The file is never synced,
    and goes with the last view of it, so the system writes it out only if it lasts long or memory runs short.
    """
    if not size:
        return memoryview(bytearray())
    os.makedirs(folder, 0o700, exist_ok=True)
    descriptor, _ = _nameless_file(folder)
    try:
        _reserve(descriptor, size)
        return map_file(descriptor, size, writable=True)
    finally:
        os.close(descriptor)


def _reserve(descriptor: int, size: int) -> None:
    """Gives a file its space in steps, since on some file systems each signal makes a step start again."""
    for start in range(0, size, RESERVED_AT_ONCE):
        os.posix_fallocate(descriptor, start, min(RESERVED_AT_ONCE, size - start))


def _seal(descriptor: int, stamp: int) -> None:
    """Marks a file as finished by its modification time, and makes it durable."""
    os.utime(descriptor, (stamp, stamp))
    os.fsync(descriptor)


class FileWriter:
    """Appends to a file that has no name until `publish`, so a crash leaves nothing behind.

    It uses write(): a full disk is then an error, where a store through a mapping would be SIGBUS.
    """

    def __init__(self, folder: str, *, checksum: bool = True) -> None:
        os.makedirs(folder, 0o700, exist_ok=True)
        descriptor, self._linkable = _nameless_file(folder)
        self._file = open(descriptor, "r+b", buffering=0)
        self._summing = checksum
        self.checksum = 0
        self.size = self.flushed = 0
        self._tail = bytearray()

    def append(self, data: Buffer) -> None:
        view = memoryview(data)  # type: ignore[arg-type]  # NumPy declares the buffer protocol only from Python 3.12
        view = view.cast("B") if view.nbytes else NOTHING
        if self._summing:
            import zlib  # not at the top, where every connection's first search would wait for it

            self.checksum = zlib.crc32(view, self.checksum)
        self.size += len(view)
        # Writes that end on a huge page boundary let the page cache, and so every mapping, use huge pages.
        whole = len(view) - self.size % HUGE_PAGE
        if whole > 0:
            self.flush(view[:whole])
        self._tail += view[max(0, whole) :]

    def flush(self, more: memoryview = NOTHING) -> None:
        """Writes what is buffered and then `more`, in one call where it can: a thread waits for the GIL after each."""
        tail = memoryview(self._tail)
        self._tail = bytearray()
        while len(tail) or len(more):
            written = os.writev(self._file.fileno(), [tail, more])
            self.flushed += written
            tail, more = tail[written:], more[max(0, written - len(tail)) :]

    def overwrite(self, start: int, data: Buffer) -> None:
        """Replaces bytes that have been flushed. Only for a file with no checksum."""
        view = memoryview(data).cast("B")  # type: ignore[arg-type]  # as in `append`
        while len(view):
            written = os.pwrite(self._file.fileno(), view, start)
            view = view[written:]
            start = start + written

    def truncate(self, size: int, checksum: int) -> None:
        self.flush()
        self._file.seek(self._file.truncate(size))
        self.size = size
        self.flushed = size
        self.checksum = checksum

    def write_back(self) -> None:
        """Sends what is written on its way to the disk, so that `publish` has little to wait for."""
        if self.size > 8 * HUGE_PAGE:
            libc.sync_file_range(self._file.fileno(), c_int64(0), c_int64(0), START_WRITING)

    def read(self, start: int, size: int) -> bytes:
        return os.pread(self._file.fileno(), size, start)

    def view(self) -> memoryview:
        """Maps everything appended so far."""
        self.flush()
        return map_file(self._file.fileno(), self.size) if self.size else NOTHING

    def publish(self, target: CacheFile) -> None:
        """Gives the finished file its name in the cache, atomically."""
        self.flush()
        source = self._file.fileno()
        temporary = f"{target.path}.{os.urandom(4).hex()}"  # a link cannot replace a file
        if self._linkable:
            _seal(source, target.stamp)
        os.makedirs(os.path.dirname(target.path), 0o700, exist_ok=True)  # the cache may be emptied at any time
        try:
            if self._linkable:
                os.link(f"/proc/self/fd/{source}", temporary, src_dir_fd=source)
            else:
                self._copy_to(temporary, target.stamp)
            os.replace(temporary, target.path)
        finally:
            _remove(temporary)

    def _copy_to(self, path: str, stamp: int) -> None:
        with open(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600), "wb") as copy:
            copy.write(self.view())
            copy.flush()
            _seal(copy.fileno(), stamp)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()
