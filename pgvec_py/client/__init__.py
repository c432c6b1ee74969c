"""Implements `pgvec_py.psycopg`, and what the SQLAlchemy layer has in common with it. None of it runs in the server."""
