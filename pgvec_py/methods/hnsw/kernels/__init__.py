"""The Numba source of the method hnsw."""
