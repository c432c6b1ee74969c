"""The index methods, one folder each. `core.methods` says what a folder holds."""
