"""A real PostgreSQL with pgvec for your own tests: `PgvecContainer`, and the pytest fixture `pgvec_url`."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pgvec_py.testing.container import PgvecContainer
    from pgvec_py.testing.plugin import pgvec_server_url, pgvec_url

__all__ = ["PgvecContainer", "pgvec_server_url", "pgvec_url"]


def __getattr__(name: str) -> object:
    """Imports each name on first use, since the container needs testcontainers and the fixtures need pytest."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name == "PgvecContainer":
        from pgvec_py.testing import container

        return container.PgvecContainer
    from pgvec_py.testing import plugin

    return getattr(plugin, name)
