"""What is known of indexes, their tables and their triggers."""
