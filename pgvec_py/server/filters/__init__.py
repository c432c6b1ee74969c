"""Reads filters, and chooses how to apply them."""
