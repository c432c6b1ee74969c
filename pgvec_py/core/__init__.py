"""Errors, options and formats. Imports the standard library only."""
