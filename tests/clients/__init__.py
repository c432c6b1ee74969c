"""Tests of the Python layers and the command line."""
