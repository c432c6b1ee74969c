"""Names for the SQLAlchemy generics whose parameter pgvec cannot know, because the user's schema decides it.

The parameters are invariant, so `object` would match no real column.
"""

from typing import Any, TypeAlias

from sqlalchemy import BindParameter, Column, ColumnElement, Row, Select
from sqlalchemy.types import TypeEngine

Expression: TypeAlias = ColumnElement[Any]
TableColumn: TypeAlias = Column[Any]
Parameter: TypeAlias = BindParameter[Any]
SqlType: TypeAlias = TypeEngine[Any]

SelectStatement: TypeAlias = "Select[*tuple[Any, ...]]"  # quoted, since SQLAlchemy 2.0 takes only one parameter
ResultRow: TypeAlias = Row
