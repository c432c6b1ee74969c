"""A LangChain `VectorStore` on one table."""

from pgvec_py.langchain.store import PgvecVectorStore

__all__ = ["PgvecVectorStore"]
