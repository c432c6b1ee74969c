"""Creates and drops indexes, and follows changes to their tables."""
