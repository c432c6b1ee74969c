"""The method hnsw."""
