"""The method bm25."""
