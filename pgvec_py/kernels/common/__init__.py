"""The kernels that every method uses."""
