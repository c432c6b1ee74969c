"""Searches of an index as a snapshot sees it."""
