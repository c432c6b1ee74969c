"""Starts large merges as one-off processes (`build.merge`), and takes their results in, a bounded amount at a time.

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

import plpy

from pgvec_py.runtime.files import CacheFile
from pgvec_py.runtime.segment import Selection
from pgvec_py.server.catalog.registry import IndexRecord
from pgvec_py.server.pg import backend
from pgvec_py.server.storage import chunks, merge_jobs, store
from pgvec_py.server.storage.merge_jobs import MergeJob

MAX_JOBS = 3  # of an index at once: trades the cores that merges take against how far they may lag
RETRY_SECONDS = 60  # after a job failed
# The backend has no child to wait for. The exit status is always 0: where the postmaster is process 1, it inherits the
# subshell, and takes any other status for a backend's crash.
DETACHED = '("$@"; exit 0) &'
PYTHON = Path(sysconfig.get_config_var("BINDIR"), f"python{sysconfig.get_python_version()}")


def _given_up(job: MergeJob) -> bool:
    """Tells whether a job's process ended with no result, long enough ago to try again."""
    descriptor = os.open(job.folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return not job.finished() and time.time() > os.fstat(descriptor).st_mtime + RETRY_SECONDS
    except BlockingIOError:
        return False
    finally:
        os.close(descriptor)


def cancel(record: IndexRecord) -> None:
    """Stops an index's merges, whose processes end once their folders are gone."""
    shutil.rmtree(Path(record.folder, "merges"), ignore_errors=True)


def start(record: IndexRecord, sources: list[Selection]) -> None:
    """Writes a job's folder and starts its process, which inherits the lock on that folder."""
    folder = Path(record.folder, "merges", os.urandom(8).hex())
    folder.mkdir(0o700, parents=True)
    for source in sources:
        (folder / f"{store.segment_of(source).id}.live").write_bytes(source.bits())
    job = {
        "spec": vars(record.spec),
        "text_keys": record.table.key_kind.is_text,
        "cache": record.folder,
        "memory": backend.maintenance_memory(),
        "sources": [(store.segment_of(source).header, source.count) for source in sources],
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


def advance(record: IndexRecord, selections: list[Selection], budget: int) -> tuple[list[Selection], list[MergeJob]]:
    """Stores up to `budget` bytes of finished merges. Returns the segments after that, and the jobs still open."""
    current = {store.segment_of(s).id: s for s in selections}
    waiting = []
    arriving = set()
    for folder in merge_jobs.folders(record.folder):
        with suppress(*merge_jobs.GONE):
            job = MergeJob(folder)
            if job.applies(current) and not _given_up(job):
                if not job.finished():
                    waiting.append(job)
                    continue
                segment = job.segment()
                if not _store(record, segment, budget):
                    waiting.append(job)
                    arriving.add(segment.id)
                    continue
                merged = job.replace(current, segment)
                store.save(record, segment.header, merged.count, merged.rows)
                with suppress(FileNotFoundError):  # then it is written again from the tables
                    os.replace(segment.file.path, CacheFile(record.folder, segment.header).path)
        shutil.rmtree(folder, ignore_errors=True)
    for name in set(store.segment_ids(record.id)) - current.keys() - arriving:
        store.retire(name, budget)
    return list(current.values()), waiting


def _store(record: IndexRecord, segment: store.StoredSegment, budget: int) -> bool:
    """Stores a result's chunks, going on from those that earlier transactions committed. Returns whether all are in."""
    header = segment.header
    data = segment.data
    done = chunks.stored_bytes(header["id"])
    store.save(record, header, 0)
    stop = min(len(data), done + budget)
    while done < stop:
        done = chunks.write(header["id"], lambda start, size: data[start : start + size], done)
    return done >= len(data)
