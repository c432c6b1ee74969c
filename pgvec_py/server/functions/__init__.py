"""The functions that need no index: arithmetic, projection and vectorizers."""
