"""The examples, and the code in the README and the Python pages, run as written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def output_of(example, url):
    environment = {**os.environ, "DATABASE_URL": url, "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-W", "error::RuntimeWarning", ROOT / "examples" / example]
    return subprocess.run(command, env=environment, check=True, text=True, stdout=subprocess.PIPE).stdout.splitlines()


def test_multi_tenant(url):
    bakery, airline = output_of("multi_tenant.py", url)
    assert bakery.startswith("bakery: Refunds for cakes")
    assert airline.startswith("airline: Refunds for cancelled flights")


def test_similar_products(url):
    similar = dict(line.split(": ") for line in output_of("similar_products.py", url))
    assert similar["rain jacket"] == "parka, trench coat"
    assert similar["rubber boots"] == "snow boots, brogues"
    assert len(similar) == 7 and not any("poncho" in names for names in similar.values())


def test_near_duplicates(url):
    pairs = sorted(line.split(":")[0] for line in output_of("near_duplicates.py", url))
    assert pairs == ["1200 and 4998", "3456 and 4999", "7 and 4997"]


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/langchain.md", "docs/coming-from-pgvector.md"])
def test_code_in_the_docs(page, url, db, monkeypatch):
    """A page's `python` and `sql` blocks run in order, on one database and in one namespace."""
    monkeypatch.setenv("DATABASE_URL", url)
    db.execute("SET lock_timeout = '10s'")  # a block that waits for an earlier one's transaction fails, not hangs
    text = (ROOT / page).read_text()
    blocks = list(re.finditer(r"^```(python|sql)\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
    assert blocks
    names = {"__name__": "__main__"}
    for block in blocks:
        language, code = block.groups()
        if language == "sql":
            db.execute(code)
        else:
            # Padded, so that a traceback gives the page's line numbers.
            exec(compile("\n" * text.count("\n", 0, block.start(2)) + code, ROOT / page, "exec"), names)
