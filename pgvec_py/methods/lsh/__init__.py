"""The method lsh."""
