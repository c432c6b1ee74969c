"""Vector search inside PostgreSQL."""

__version__ = "0.2.0"
