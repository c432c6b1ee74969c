"""Numba source, compiled at install. No backend imports this package."""
