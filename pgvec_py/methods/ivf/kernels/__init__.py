"""The Numba source of the method ivf."""
