"""The Numba source of the method balltree."""
