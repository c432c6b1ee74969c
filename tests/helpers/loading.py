"""Runs `pgvec load` and reads back what it loaded."""

import pytest
from click.testing import CliRunner

from pgvec_py.cli import main


@pytest.fixture
def load(url, tmp_path):
    """Writes `content`, if any, to the file, loads that into `items`, and returns what was printed."""

    def run(name, content=None, *options, status=0, index=False):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        arguments = ["load", str(tmp_path / name), "items", "--url", url, *options, *([] if index else ["--no-index"])]
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run


def table(db):
    return db.execute("SELECT * FROM items ORDER BY 1", binary=True).fetchall()


def column(db, name):
    """The column's type, and its values as PostgreSQL prints them."""
    rows = db.execute(f'SELECT pg_typeof("{name}")::text, "{name}"::text FROM items ORDER BY embedding').fetchall()
    return rows[0][0], [value for _, value in rows]
