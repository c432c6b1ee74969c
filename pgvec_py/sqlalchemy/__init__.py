"""pgvec for SQLAlchemy 2: Core and ORM, with psycopg, psycopg2 or asyncpg. Nothing needs registering."""

from pgvec_py.sqlalchemy.indexes import TextIndex, VectorIndex
from pgvec_py.sqlalchemy.search import hybrid, nearest, neighbors, search_text
from pgvec_py.sqlalchemy.statements import Hybrid, Nearest, Neighbors, Ranked
from pgvec_py.sqlalchemy.types import Vector, mean, project, vectorize

__all__ = [
    "Hybrid",
    "Nearest",
    "Neighbors",
    "Ranked",
    "TextIndex",
    "Vector",
    "VectorIndex",
    "hybrid",
    "mean",
    "nearest",
    "neighbors",
    "project",
    "search_text",
    "vectorize",
]
