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
from pgvec_py.runtime.segment import Selection
from pgvec_py.server.catalog.registry import Entry
from pgvec_py.server.pg import backend
from pgvec_py.server.storage import chunks, merges, store
from pgvec_py.server.storage.merges import Job

MAX_JOBS = 3  # of an index
RETRY_SECONDS = 60  # after a job failed
# The backend has no child to wait for. The exit status is always 0: where the postmaster is process 1, it inherits the
# subshell, and takes any other status for a backend's crash.
DETACHED = '("$@"; exit 0) &'
PYTHON = Path(sysconfig.get_config_var("BINDIR"), f"python{sysconfig.get_python_version()}")


def _given_up(job: Job) -> bool:
    """Whether its process ended with no result, long enough ago to try again."""
    descriptor = os.open(job.folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return not job.finished() and time.time() > os.fstat(descriptor).st_mtime + RETRY_SECONDS
    except BlockingIOError:
        return False
    finally:
        os.close(descriptor)


def cancel(entry: Entry) -> None:
    shutil.rmtree(Path(entry.folder, "merges"), ignore_errors=True)


def start(entry: Entry, sources: list[Selection]) -> None:
    folder = Path(entry.folder, "merges", os.urandom(8).hex())
    folder.mkdir(0o700, parents=True)
    for source in sources:
        (folder / f"{source.segment.id}.live").write_bytes(source.bits())
    job = {
        "spec": vars(entry.spec),
        "text_keys": entry.table.key_kind.is_text,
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
    for folder in merges.folders(entry.folder):
        with suppress(*merges.GONE):
            job = Job(folder)
            if job.applies(current) and not _given_up(job):
                if not job.finished():
                    waiting.append(job)
                    continue
                segment = job.segment()
                if not _store(entry, segment, budget):
                    waiting.append(job)
                    arriving.add(segment.id)
                    continue
                merged = job.replace(current, segment)
                store.save(entry, segment.header, merged.count, merged.rows)
                with suppress(FileNotFoundError):  # then it is written again from the tables
                    os.replace(segment.file.path, CacheFile(entry.folder, segment.header).path)
        shutil.rmtree(folder, ignore_errors=True)
    for name in set(store.segment_ids(entry.id)) - current.keys() - arriving:
        store.retire(name, budget)
    return list(current.values()), waiting


def _store(entry: Entry, segment: Any, budget: int) -> bool:
    """Goes on from the chunks that earlier transactions committed. Returns whether all are in."""
    header, data = segment.header, segment.data
    done = chunks.stored_bytes(header["id"])
    store.save(entry, header, 0)
    stop = min(len(data), done + budget)
    while done < stop:
        done = chunks.write(header["id"], lambda start, size: data[start : start + size], done)
    return done >= len(data)
