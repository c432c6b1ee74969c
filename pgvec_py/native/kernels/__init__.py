"""Entry points that PostgreSQL calls. They start and stop processes; what an index needs is decided in `server/`."""
