"""The Numba source of the method lsh."""
