"""The kernels that several methods have in common."""
