"""Declares kernels and compiles them to machine code."""
