"""The Numba source of the method kdtree."""
