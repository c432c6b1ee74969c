"""Holds the code that several methods have in common. It describes no `METHOD`, so the registry passes over it."""
