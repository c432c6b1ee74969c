"""What the psycopg and SQLAlchemy layers share. Nothing here runs in the server."""
