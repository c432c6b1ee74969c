"""The generated install and upgrade scripts."""

import pytest

from pgvec_py import __version__
from pgvec_py.deploy import DeployError, scripts
from tests.helpers.versions import NEXT, RELEASED, later_sources


@pytest.fixture
def sources(tmp_path):
    return later_sources(tmp_path)


def test_released_migrations_are_unchanged():
    hashes = scripts.migration_hashes()
    assert scripts.RELEASES
    for release in scripts.RELEASES.values():
        assert release["migrations"].items() <= hashes.items()


@pytest.mark.parametrize("name", list(scripts.migration_hashes()))
def test_editing_any_released_migration_is_refused(sources, name):
    with (sources / "migrations" / name).open("a") as file:
        file.write("\n")
    with pytest.raises(DeployError, match=f"{name} has changed since version"):
        scripts.extension_files(NEXT, sources, RELEASED)


def test_a_new_migration_needs_a_new_version_and_the_last_place(sources):
    with pytest.raises(DeployError, match="999_next.sql needs a later version"):
        scripts.extension_files(__version__, sources, RELEASED)
    (sources / "migrations/000_early.sql").touch()
    with pytest.raises(DeployError, match="000_early.sql needs"):
        scripts.extension_files(NEXT, sources, RELEASED)


def test_a_python_body_is_one_call():
    assert 'return SD["call"](a, b)' in scripts.expand("AS $python$ text.bm25.search(a, b) $python$", "1")
    with pytest.raises(DeployError, match="one call"):
        scripts.expand("AS $python$ return 1 $python$", "1")
