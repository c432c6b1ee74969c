"""What the fan-out costs: the same rows in one table, in two local partitions, and on two shards over loopback.

python -m benchmarks.shards [--data NAME]

All three servers share this machine's cores, so this shows the overhead of shards and none of their gain.
"""

import argparse
import secrets
from contextlib import ExitStack
from functools import partial

import numpy as np

from benchmarks import datasets, harness
from benchmarks.datasets import Dataset
from benchmarks.servers import scratch_server
from pgvec_py.psycopg import copy_vectors, search_batch, searcher

COLUMNS = "id bigint NOT NULL, tag int, v real[]"
FILTER = "tag < 100"


def run(data: Dataset, shards: int = 2) -> None:
    count, password = len(data.rows), secrets.token_hex(16)
    tags, edges = np.random.default_rng(0).integers(1000, size=count), np.linspace(0, count, shards + 1).astype(int)
    with ExitStack() as stack:
        db = stack.enter_context(stack.enter_context(scratch_server()).connect())
        db.execute("CREATE EXTENSION postgres_fdw; CREATE EXTENSION dblink")
        db.execute(f"CREATE TABLE whole ({COLUMNS}, PRIMARY KEY (id))")
        db.execute(f"CREATE TABLE parted ({COLUMNS}, PRIMARY KEY (id)) PARTITION BY RANGE (id)")
        db.execute(f"CREATE TABLE sharded ({COLUMNS}) PARTITION BY RANGE (id)")
        filled = [(db, "whole", 0, count), (db, "parted", 0, count)]
        for number, (low, high) in enumerate(zip(edges, edges[1:], strict=False)):
            cluster = stack.enter_context(scratch_server(on_loopback=True))
            shard = stack.enter_context(cluster.connect())
            shard.execute(f"ALTER ROLE postgres PASSWORD '{password}'; CREATE TABLE part ({COLUMNS}, PRIMARY KEY (id))")
            filled.append((shard, "part", low, high))
            db.execute(f"""
                CREATE TABLE near{number} PARTITION OF parted FOR VALUES FROM ({low}) TO ({high});
                CREATE SERVER s{number} FOREIGN DATA WRAPPER postgres_fdw
                    OPTIONS (host '127.0.0.1', port '{cluster.port}', dbname 'postgres');
                CREATE USER MAPPING FOR postgres SERVER s{number} OPTIONS (user 'postgres', password '{password}');
                CREATE FOREIGN TABLE far{number} PARTITION OF sharded FOR VALUES FROM ({low}) TO ({high})
                    SERVER s{number} OPTIONS (table_name 'part')""")
        for connection, table, low, high in filled:
            columns = {"id": range(low, high), "tag": tags[low:high].tolist()}
            copy_vectors(connection, table, "v", data.rows[low:high], columns)
            connection.execute(f"CREATE INDEX ON {table} (tag)")
            connection.execute(f"VACUUM ANALYZE {table}")
            harness.build_ours(connection, table, data.metric)
        harness.build_ours(db, "sharded", data.metric)
        asks = {"one table": "whole_idx", f"{shards} partitions": "parted_idx", f"{shards} shards": "sharded_idx"}

        results = []
        for label, index in asks.items():
            point = harness.measure(data, searcher(db, index))
            others = [
                harness.measure(data, searcher(db, index, filter=text)).seconds for text in (FILTER, f"id < {edges[1]}")
            ]
            batch = min(harness.seconds(partial(search_batch, db, index, data.queries)) for _ in range(2))
            times = point.seconds, *others, batch / len(data.queries)
            results.append((label, f"{point.recall:.3f}", *(1e6 * seconds for seconds in times)))
        alone = harness.measure(data, searcher(shard, "part_idx")).seconds
        results.append(("one shard, asked directly", "", 1e6 * alone, "", "", ""))
    header = ("rows are in", "recall", "µs a query", "with a filter on 10%", "pruned to one part", "in a batch")
    harness.report(f"Shards, {data.name}", header, results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", choices=list(datasets.SOURCES), default="wordnet")
    run(datasets.load(parser.parse_args().data))


if __name__ == "__main__":
    main()
