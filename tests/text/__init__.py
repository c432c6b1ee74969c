"""Tests of text search and vectorizers in SQL."""
