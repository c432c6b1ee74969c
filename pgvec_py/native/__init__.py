"""The library that PostgreSQL itself loads, `pgvec.so`. Like the kernels, it is Numba source compiled at install."""
