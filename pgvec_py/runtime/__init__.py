"""Loads compiled kernels, maps segments and searches them. Imports neither Numba nor NumPy."""
