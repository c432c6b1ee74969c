"""The method kdtree."""
