"""The method flat."""
