"""Builds, calibrates and merges segments. Knows nothing of PostgreSQL."""
