"""Runs a merge that is too large for a writer to wait for, in a process of its own, from cache files to a cache file.

The job is a folder. `job.json` names the sources, `<id>.live` has each one's live rows, and `result.json` appears with
the header of the new segment. The process holds a lock on the folder, and stops once the folder or the server is gone.
"""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

from pgvec_py.build.segment_builder import new_builder
from pgvec_py.core.options import Spec
from pgvec_py.runtime.files import CacheFile
from pgvec_py.runtime.keys import key_kind_of
from pgvec_py.runtime.segment import Segment, Selection
from pgvec_py.runtime.workers import Workers

NICE = 10  # searches and writes come first


def merge(folder: Path) -> None:
    """Does the job in `folder`. It gives up, with no result, if the file of a source has gone."""
    job = json.loads((folder / "job.json").read_text())
    spec = Spec(**job["spec"])

    def still_wanted(_: Workers) -> None:
        os.stat(folder / "job.json")
        os.stat("postmaster.pid")

    with new_builder(spec, key_kind_of(job["text_keys"]), str(folder), Workers(still_wanted)) as builder:
        for header, rows in job["sources"]:
            data = CacheFile(job["cache"], header).open()
            if data is None:
                return
            builder.add_selection(
                Selection(Segment(header, data), (folder / f"{header['id']}.live").read_bytes(), rows)
            )
        (folder / "result").write_text(json.dumps(builder.finish(job["memory"])))
    (folder / "result").rename(folder / "result.json")


if __name__ == "__main__":
    os.nice(NICE)
    with suppress(OSError):  # where Linux shares the cores out by session, only this counts
        Path("/proc/self/autogroup").write_text(str(NICE))
    with suppress(FileNotFoundError):
        merge(Path(sys.argv[1]))
