"""The method annoy."""
