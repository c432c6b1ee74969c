"""The method balltree."""
