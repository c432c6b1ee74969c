"""Tests that every method finds what it should, at the recall that was asked for."""
