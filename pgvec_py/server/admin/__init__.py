"""The functions that describe, check and tune an index."""
