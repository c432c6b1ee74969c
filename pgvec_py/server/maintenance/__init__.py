"""Turns logged changes into segments, and merges segments."""
