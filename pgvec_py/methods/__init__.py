"""The index methods, one folder each."""
