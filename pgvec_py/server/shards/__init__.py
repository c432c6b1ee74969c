"""Searches of foreign partitions."""
