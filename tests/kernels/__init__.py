"""Tests that call kernels directly, with no server."""
