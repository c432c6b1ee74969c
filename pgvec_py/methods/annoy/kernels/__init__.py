"""The Numba source of the method annoy."""
