"""The method ivf."""
