"""A made-up later version of the extension, and a way to compare two databases' copies of it."""

import shutil

from pgvec_py import __version__
from pgvec_py.deploy import scripts

NEXT = "99.0.0"
RELEASED = {__version__: {"migrations": scripts.migration_hashes()}}


def later_sources(folder):
    """Copies the sources as a later version might have them: a migration more, and a function that needs it."""
    for name in ("sql", "migrations"):
        shutil.copytree(scripts.SOURCES / name, folder / name)
    (folder / "migrations/999_next.sql").write_text("CREATE TABLE pgvec.novelty (id int PRIMARY KEY);")
    (folder / "sql/zz_next.sql").write_text(
        "CREATE OR REPLACE FUNCTION pgvec.novelties() RETURNS bigint RETURN (SELECT count(*) FROM novelty);"
    )
    return folder


def definition(server, database):
    """Every object of the extension, as pg_dump writes them for pg_upgrade, less what holds object ids."""
    dump = server.run("pg_dump", "--binary-upgrade", "--schema-only", "--no-owner", "--restrict-key=k", database)
    noise = ("binary_upgrade_set", "relfrozenxid", "WHERE oid =")
    return [line for line in dump.splitlines() if not any(word in line for word in noise)]
