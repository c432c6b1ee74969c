"""A build keeps its private memory within maintenance_work_mem; the table and its graph are both larger."""

import re
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest

from tests.helpers.brute_force import call, clustered, indexed, load, status

BUDGET = 64 << 20


def private_bytes(db):
    return 1024 * int(re.findall(r"RssAnon:\s+(\d+)", Path(f"/proc/{db.info.backend_pid}/status").read_text())[0])


@pytest.mark.parametrize(("method", "dims"), [("ivf", 256), ("hnsw", 384), ("auto", 32)])
def test_a_build_stays_within_its_budget(db, method, dims):
    indexed(db, clustered(3000, dims), method=method)  # which loads NumPy and the kernels
    call(db, "drop_index", "idx")
    rows = min(BUDGET // dims, 400_000)
    load(db, clustered(rows, dims), 3000)
    db.execute(f"SET maintenance_work_mem = {BUDGET >> 10}")
    before = peak = private_bytes(db)
    with ThreadPoolExecutor() as pool:
        build = pool.submit(call, db, "create_index", "items", "v", name="idx", metric="l2", method=method)
        while wait([build], 0.01).not_done:
            peak = max(peak, private_bytes(db))
        build.result()
    assert status(db)["rows"] == rows + 3000
    assert status(db)["segments"] == 1
    assert status(db)["chosen_method"] == method.replace("auto", "hnsw")
    assert peak - before < BUDGET
