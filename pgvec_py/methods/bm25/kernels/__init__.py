"""The Numba source of the method bm25."""
