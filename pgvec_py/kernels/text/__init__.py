"""The kernels that hash, count and project features."""
