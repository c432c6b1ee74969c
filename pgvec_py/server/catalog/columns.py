"""The columns of a user's table, and how its primary key is spelled in SQL.

A key is an int where the primary key is one integer column, and otherwise its text; that of a composite key is the text
of a text[]. Every expression here names its schema, since some run under the caller's search_path.
"""

from __future__ import annotations

from pgvec_py.runtime.keys import INTEGER_KEYS, TEXT_KEYS
from pgvec_py.server.pg import spi
from pgvec_py.server.pg.backend import IN_UTF8

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from pgvec_py.runtime.keys import KeyKind
    from pgvec_py.runtime.types import Key

INTEGERS = ("smallint", "integer", "bigint")
PLAIN_TEXT = (*INTEGERS, "uuid", "text", "character varying", "bpchar", "numeric")  # no setting changes their output
ARRAY_HEADER_BYTES = 20  # before the elements in the datum of a 1-D array

_COLUMNS = """
    SELECT c.oid::regclass::text AS table, c.relowner AS owner, c.relkind = 'p' AS partitioned, c.reltype AS row_type,
        a.attname AS name, a.attgenerated AS generated, format_type(t.oid, -1) AS type, t.typname AS type_name,
        a.atttypmod AS modifier, t.oid AS type_id, t.typnamespace AS type_schema
    FROM pg_class c, unnest($2) WITH ORDINALITY u (number, place), pg_attribute a, LATERAL (
        WITH RECURSIVE base AS (
            SELECT oid, typname, typnamespace, typbasetype FROM pg_type WHERE oid = a.atttypid
            UNION ALL SELECT p.oid, p.typname, p.typnamespace, p.typbasetype FROM pg_type p
                JOIN base ON p.oid = base.typbasetype
        ) SELECT * FROM base WHERE typbasetype = 0) t
    WHERE c.oid = $1 AND a.attrelid = c.oid AND a.attnum = u.number ORDER BY u.place
"""
_EQUALS = """SELECT min(oprnamespace::regnamespace::text) FROM pg_operator
    WHERE oprname = '=' AND oprleft = $1 AND oprright = $1 AND oprnamespace = $2"""


class Column:
    """Describes a column and its table. Its type is the base type, beneath any domains."""

    def __init__(self, row: dict[str, Any]) -> None:
        self.table: str = row["table"]  # quoted, with its schema
        self.owner = int(row["owner"])
        self.partitioned: bool = row["partitioned"]
        self.row_type = int(row["row_type"])
        self.name: str = row["name"]
        self.quoted = spi.quote(self.name)
        self.generated: str = row["generated"]  # pg_attribute.attgenerated
        self.type: str = row["type"]  # as SQL spells it
        self.type_name: str = row["type_name"]  # as pg_type has it
        self.type_id = int(row["type_id"])
        self.modifier: int = row["modifier"]
        self._type_schema = int(row["type_schema"])
        self._equals = ""

    def qualified_type(self) -> str:
        return self.type if "." in self.type else f"pg_catalog.{spi.quote(self.type_name)}"

    def equals(self, row: str, value: str) -> str:
        """Returns a test by the type's own `=`, if it has one. Without the cast, a domain over an enum has none."""
        if not self._equals:
            schema = spi.value(spi.read(_EQUALS, "oid oid", self.type_id, self._type_schema))
            self._equals = f"OPERATOR({schema or 'pg_catalog'}.=)"
        return f"{row}.{self.quoted}::{self.qualified_type()} {self._equals} {value}"


def read_columns(rel: int, numbers: Sequence[int]) -> list[Column]:
    return [Column(row) for row in spi.read(_COLUMNS, "oid int2[]", rel, numbers)]


def column_numbers(rel: int, names: Sequence[str]) -> list[int]:
    sql = """SELECT attnum FROM unnest($2) WITH ORDINALITY u (name, place)
        JOIN pg_attribute ON attrelid = $1 AND attname = name ORDER BY place"""
    return [row["attnum"] for row in spi.read(sql, "oid name[]", rel, names)]


class PrimaryKey:
    """Writes SQL about a table's key. `row` is always the name that the table has in the query."""

    kind: KeyKind
    sql_type: str  # that searches return
    array_type: str  # in which keys are passed to SQL

    def __init__(self, columns: list[Column]) -> None:
        self.columns = columns

    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def text(self, row: str) -> str:
        """Returns SQL for the key as the change log holds it."""
        texts = []
        for column in self.columns:
            function = "pg_catalog.concat" if column.type in PLAIN_TEXT else "pgvec._key_text"
            texts.append(f'{function}({row}.{column.quoted}) COLLATE pg_catalog."C"')
        return texts[0] if len(texts) == 1 else f"pg_catalog.concat(ARRAY[{', '.join(texts)}])"

    def values_from_text(self, key: str) -> list[str]:
        """Returns SQL for the value of each column, from the expression `key` for a key's text."""
        if len(self.columns) == 1:
            return [f"{key}::{self.columns[0].qualified_type()}"]
        numbered = enumerate(self.columns, 1)
        return [f"({key}::pg_catalog.text[])[{place}]::{column.qualified_type()}" for place, column in numbered]

    def value(self, row: str) -> str:
        """Returns SQL for the key as segments hold it."""
        raise NotImplementedError

    def equals(self, row: str, key: str) -> str:
        """Returns a condition, served by the primary key, that `row` has the key that the expression `key` gives."""
        raise NotImplementedError

    def may_be_among(self, row: str, keys: str) -> str:
        """Returns a condition that postgres_fdw can send, true at least where `row` has a key in the array `keys`."""
        raise NotImplementedError

    def block(self, row: str, condition: str = "true") -> str:
        """Returns an aggregate of the keys of the rows that meet `condition`, for `to_block`."""
        raise NotImplementedError

    def to_block(self, aggregated: bytes | None) -> bytes:
        """Turns the result of `block` into a block of keys."""
        raise NotImplementedError

    def parse(self, texts: Sequence[str]) -> Sequence[Key]:
        """Returns the distinct keys among logged texts."""
        raise NotImplementedError


class IntegerKey(PrimaryKey):
    """A primary key that is one integer column."""

    kind = INTEGER_KEYS
    sql_type = "bigint"
    array_type = "int8[]"

    def value(self, row: str) -> str:
        return f"{row}.{self.columns[0].quoted}::bigint"

    def equals(self, row: str, key: str) -> str:
        return f"{row}.{self.columns[0].quoted} OPERATOR(pg_catalog.=) {key}"

    def may_be_among(self, row: str, keys: str) -> str:
        return self.equals(row, f"ANY ({keys})")

    def block(self, row: str, condition: str = "true") -> str:
        return f"pgvec._raw(pg_catalog.array_agg({self.value(row)}) FILTER (WHERE {condition}))"

    def to_block(self, aggregated: bytes | None) -> bytes:
        return b"" if aggregated is None else aggregated[ARRAY_HEADER_BYTES:]

    def parse(self, texts: Sequence[str]) -> Sequence[Key]:
        numbers = (int(text) for text in texts if len(text) <= 20 and text.removeprefix("-").isdecimal())
        return [number for number in dict.fromkeys(numbers) if -(2**63) <= number < 2**63]


class TextKey(PrimaryKey):
    """Any other primary key, which is held as its text."""

    kind = TEXT_KEYS
    array_type = "text[]"

    def __init__(self, columns: list[Column], indexed: Column) -> None:
        super().__init__(columns)
        self.sql_type = "uuid" if [column.type for column in columns] == ["uuid"] else "text"
        self._indexed = indexed

    def value(self, row: str) -> str:
        return self.text(row)

    def equals(self, row: str, key: str) -> str:
        pairs = zip(self.columns, self.values_from_text(key), strict=True)
        conditions = [column.equals(row, value) for column, value in pairs]
        # Equal keys can be spelled differently, as 1.0 and 1.00 are, and each spelling is logged by itself.
        return " AND ".join([*conditions, f"{self.text(row)} OPERATOR(pg_catalog.=) {key}"])

    def may_be_among(self, row: str, keys: str) -> str:
        return " AND ".join(
            column.equals(row, f"ANY (ARRAY(SELECT {value} FROM pg_catalog.unnest({keys}) k))")
            for column, value in zip(self.columns, self.values_from_text("k"), strict=True)
        )

    def block(self, row: str, condition: str = "true") -> str:
        text = f"pg_catalog.convert_to({self.text(row)}, 'UTF8')"
        if not IN_UTF8:  # a row with no value is in no index, and so may have any key
            condition = f"{condition} AND {row}.{self._indexed.quoted} IS NOT NULL"
        return f"pg_catalog.string_agg({text}, pg_catalog.decode('00', 'hex')) FILTER (WHERE {condition})"

    def to_block(self, aggregated: bytes | None) -> bytes:
        return b"" if aggregated is None else aggregated + b"\0"

    def parse(self, texts: Sequence[str]) -> Sequence[Key]:
        return list(dict.fromkeys(texts))


def primary_key(columns: list[Column], indexed: Column) -> PrimaryKey:
    if len(columns) == 1 and columns[0].type in INTEGERS:
        return IntegerKey(columns)
    return TextKey(columns, indexed)
