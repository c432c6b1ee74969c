"""The change log, the stored segments and their cache files."""
