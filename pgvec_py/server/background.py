"""Starts large merges as one-off processes (`build.merge`), and takes their results in, a bounded share at a time.

A job only ever writes files, so losing one at any moment loses nothing but its work.
"""

from __future__ import annotations

import fcntl
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import plpy

from pgvec_py.runtime.files import CacheFile
from pgvec_py.runtime.segment import Segment, Selection
from pgvec_py.server import backend, spi, store
from pgvec_py.server.catalog import Entry

MAX_JOBS = 3  # of an index
RETRY_SECONDS = 60  # after a job failed
# The backend has no child to wait for. The exit status is always 0: where the postmaster is process 1, it inherits the
# subshell, and takes any other status for a backend's crash.
DETACHED = '("$@"; exit 0) &'
PYTHON = Path(sysconfig.get_config_var("BINDIR"), f"python{sysconfig.get_python_version()}")


class Job:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.sources: list[str] = [
            header["id"] for header, _ in json.loads((folder / "job.json").read_text())["sources"]
        ]

    def failed(self) -> bool:
        descriptor = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return not (self.folder / "result.json").exists()
        except BlockingIOError:
            return False
        finally:
            os.close(descriptor)

    def applies(self, current: dict[str, Selection]) -> bool:
        """Whether every row now live in the sources went into the job. A rollback can undo that."""
        for name in self.sources:
            then = int.from_bytes((self.folder / f"{name}.live").read_bytes(), "little")
            if name not in current or int.from_bytes(current[name].bits(), "little") & ~then:
                return False
        return True


def cancel(entry: Entry) -> None:
    shutil.rmtree(Path(entry.folder, "merges"), ignore_errors=True)


def start(entry: Entry, sources: list[Selection], samples: bytes | None) -> None:
    folder = Path(entry.folder, "merges", os.urandom(8).hex())
    folder.mkdir(0o700, parents=True)
    for source in sources:
        (folder / f"{source.segment.id}.live").write_bytes(source.bits())
    if samples:
        (folder / "samples").write_bytes(samples)
    job = {
        "spec": vars(entry.spec),
        "text_keys": entry.table.text_keys,
        "cache": entry.folder,
        "memory": backend.maintenance_memory(),
        "sources": [(source.segment.header, source.count) for source in sources],
    }
    (folder / "job.json").write_text(json.dumps(job))
    lock = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        subprocess.run(
            ["/bin/sh", "-c", DETACHED, "sh", PYTHON, "-m", "pgvec_py.build.merge", folder],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            stdin=subprocess.DEVNULL,
            pass_fds=[lock],
            start_new_session=True,
        )
    except OSError as failure:
        plpy.log(f"pgvec: could not start a merge ({failure}); pgvec.optimize merges without one")
    finally:
        os.close(lock)


def advance(entry: Entry, selections: list[Selection], budget: int) -> tuple[list[Selection], list[Job]]:
    """Stores up to `budget` bytes of finished merges. Returns the segments after that, and the jobs still open."""
    current, waiting, arriving = {s.segment.id: s for s in selections}, [], set()
    for folder in list(Path(entry.folder, "merges").glob("*")):
        with suppress(FileNotFoundError, json.JSONDecodeError):  # the cache may be emptied at any time
            job = Job(folder)
            if job.applies(current) and not (job.failed() and time.time() > folder.stat().st_mtime + RETRY_SECONDS):
                if not (folder / "result.json").exists():
                    waiting.append(job)
                    continue
                header = json.loads((folder / "result.json").read_text())
                if not _store(entry, job, header, budget):
                    waiting.append(job)
                    arriving.add(header["id"])
                    continue
                _swap(entry, job, header, current)
        shutil.rmtree(folder, ignore_errors=True)
    store.delete([name for name in store.segment_ids(entry.id) if name not in current and name not in arriving])
    return list(current.values()), waiting


def _result(job: Job, header: dict[str, Any]) -> tuple[CacheFile, memoryview]:
    file = CacheFile(str(job.folder), header)
    data = file.open()
    if data is None:
        raise FileNotFoundError(file.path)
    return file, data


def _store(entry: Entry, job: Job, header: dict[str, Any], budget: int) -> bool:
    """Goes on from the chunks that earlier transactions committed. Returns whether all are in."""
    data = _result(job, header)[1]
    sql = "SELECT coalesce(max(number) + 1, 0) FROM pgvec._chunks WHERE segment = $1"
    done = spi.value(spi.read(sql, "uuid", header["id"])) * store.CHUNK
    store.save(entry, header, 0)
    stop = min(len(data), done + budget)
    while done < stop:
        done = store.write_chunks(header["id"], lambda start, size: data[start : start + size].tobytes(), done)
    return done >= len(data)


def _swap(entry: Entry, job: Job, header: dict[str, Any], current: dict[str, Selection]) -> None:
    """Puts the result in the place of its sources, less the rows that they have lost meanwhile."""
    file, data = _result(job, header)
    merged = Selection(Segment(header, data))
    for name in job.sources:
        then = int.from_bytes((job.folder / f"{name}.live").read_bytes(), "little")
        now = current[name].bits()
        lost = (then & ~int.from_bytes(now, "little")).to_bytes(len(now), "little")
        for keys, _ in Selection(current[name].segment, lost).blocks(1 << 20):
            merged = merged.without(keys)
    os.replace(file.path, CacheFile(entry.folder, header).path)
    store.save(entry, header, merged.count, merged.rows)
    for name in job.sources:
        del current[name]
    current[header["id"]] = Selection(store.Stored(entry.folder, json.dumps(header)), merged.rows, merged.count)
