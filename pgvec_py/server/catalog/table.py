"""A user's table: how its keys and its indexed column are spelled in SQL, and reading it as its owner.

A key is an int where the primary key is one integer column, and otherwise its text; that of a composite key is the text
of a text[]. Every expression here names its schema, since some run under the caller's search_path.
"""

from __future__ import annotations

import plpy

from pgvec_py.runtime.keys import key_kind_of
from pgvec_py.server.pg import spi
from pgvec_py.server.pg.backend import IN_UTF8, as_owner
from pgvec_py.server.pg.failures import sqlstate

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from typing import Any

INTEGERS = ("smallint", "integer", "bigint")
PLAIN_TEXT = (*INTEGERS, "uuid", "text", "character varying", "bpchar", "numeric")  # no setting changes their output
BATCH_BYTES = 4 << 20
NOT_THE_INPUTS_FAULT = ("08", "40", "53", "55", "57", "58")  # classes of SQLSTATE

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


def _qualified(column: dict[str, Any]) -> str:
    return column["type"] if "." in column["type"] else f"pg_catalog.{spi.quote(column['type_name'])}"


def _equals(column: dict[str, Any]) -> str:
    """The operator that the column's type brings, if it does."""
    sql = """SELECT min(oprnamespace::regnamespace::text) FROM pg_operator
        WHERE oprname = '=' AND oprleft = $1 AND oprright = $1 AND oprnamespace = $2"""
    if "equals" not in column:
        schema = spi.value(spi.read(sql, "oid oid", column["type_id"], column["type_schema"]))
        column["equals"] = f"OPERATOR({schema or 'pg_catalog'}.=)"
    return column["equals"]


def _compared(row: str, column: dict[str, Any]) -> str:
    """The start of a test that a key column equals something. Without the cast, a domain over an enum has no `=`."""
    return f"{row}.{spi.quote(column['name'])}::{_qualified(column)} {_equals(column)}"


def batch_rows(row_bytes: int, last: Sequence[bytes]) -> int:
    """How many rows to read next. Texts can be of any size, so the last batch is the guide, and the first is small."""
    size = max(1, row_bytes, sum(map(len, last)) // max(1, len(last)))
    return max(16, min(4096, 16 * len(last) or 64, BATCH_BYTES // size))


class Table:
    def __init__(self, oid: int, columns: Sequence[int], kind: Any) -> None:
        """`columns` are the numbers of the indexed column and then of the key's. `kind` is from `kinds.kind_of`."""
        self.kind = kind
        self.column, *self.keys = spi.read(_COLUMNS, "oid int2[]", oid, columns)
        self.oid, self.name, self.owner = oid, self.column["table"], int(self.column["owner"])
        self.partitioned: bool = self.column["partitioned"]
        single = self.keys[0]["type"] if len(self.keys) == 1 else None
        self.key_kind = key_kind_of(single not in INTEGERS)
        self.key_type = "bigint" if not self.key_kind.is_text else "uuid" if single == "uuid" else "text"
        self.key_array = "text[]" if self.key_kind.is_text else "int8[]"
        self._plans: dict[str, Any] = {}

    def key_text(self, row: str) -> str:
        parts = [
            f"{'pg_catalog.concat' if key['type'] in PLAIN_TEXT else 'pgvec._key_text'}({row}.{spi.quote(key['name'])})"
            ' COLLATE pg_catalog."C"'
            for key in self.keys
        ]
        return parts[0] if len(parts) == 1 else f"pg_catalog.concat(ARRAY[{', '.join(parts)}])"

    def key(self, row: str) -> str:
        return self.key_text(row) if self.key_kind.is_text else f"{row}.{spi.quote(self.keys[0]['name'])}::bigint"

    def has_key(self, row: str, key: str) -> str:
        """A condition, served by the primary key, that `row` has the key that the expression `key` gives."""
        if not self.key_kind.is_text:
            return f"{row}.{spi.quote(self.keys[0]['name'])} OPERATOR(pg_catalog.=) {key}"
        parts = zip(self.keys, self._key_parts(key), strict=True)
        conditions = [f"{_compared(row, column)} {part}" for column, part in parts]
        # Equal keys can be spelled differently, as 1.0 and 1.00 are, and each spelling is logged by itself.
        return " AND ".join([*conditions, f"{self.key_text(row)} OPERATOR(pg_catalog.=) {key}"])

    def may_have_key(self, row: str, keys: str) -> str:
        """A condition that postgres_fdw can send, true at least where `row` has a key in the array `keys`."""
        if not self.key_kind.is_text:
            return f"{row}.{spi.quote(self.keys[0]['name'])} OPERATOR(pg_catalog.=) ANY ({keys})"
        return " AND ".join(
            f"{_compared(row, column)} ANY (ARRAY(SELECT {part} FROM pg_catalog.unnest({keys}) k))"
            for column, part in zip(self.keys, self._key_parts("k"), strict=True)
        )

    def _key_parts(self, key: str) -> list[str]:
        """The value of each key column, from the expression `key` for a key's text."""
        if len(self.keys) == 1:
            return [f"{key}::{_qualified(self.keys[0])}"]
        columns = enumerate(self.keys, 1)
        return [f"({key}::pg_catalog.text[])[{place}]::{_qualified(column)}" for place, column in columns]

    def key_block(self, row: str, condition: str = "true") -> str:
        """An aggregate of the keys of the rows that meet `condition`; see `to_block`."""
        if self.key_kind.is_text:
            text = f"pg_catalog.convert_to({self.key_text(row)}, 'UTF8')"
            if not IN_UTF8:  # a row with no value is in no index, and so may have any key
                condition = f"{condition} AND {row}.{spi.quote(self.column['name'])} IS NOT NULL"
            return f"pg_catalog.string_agg({text}, pg_catalog.decode('00', 'hex')) FILTER (WHERE {condition})"
        return f"pgvec._raw(pg_catalog.array_agg({self.key(row)}) FILTER (WHERE {condition}))"

    def to_block(self, aggregated: bytes | None) -> bytes:
        return b"" if aggregated is None else aggregated + b"\0" if self.key_kind.is_text else aggregated[20:]

    def plan(self, sql: str, types: str = "") -> Any:
        """A plan that lives as long as this description of the table."""
        return self._plans.get(sql) or self._plans.setdefault(sql, spi.prepare(sql, types))

    def admit(self) -> Any:
        """Locks the table and checks the caller's rights, both as a SELECT of the key and the column does."""
        plan = self._plans.get("admit")
        if plan is None:
            names = ", ".join(spi.quote(column["name"]) for column in (self.column, *self.keys))
            plan = self._plans["admit"] = spi.prepare(
                f"SELECT pg_catalog.row_security_active({self.oid}::pg_catalog.oid) AS guarded"
                f" WHERE NOT EXISTS (SELECT FROM (SELECT {names} FROM {self.name} WHERE false OFFSET 0) t)"
            )
        return plan.execute()[0]

    def lock(self) -> None:
        """As the owner, since planning any query on the table can run the owner's code."""
        with as_owner(self.owner):
            self.admit()

    def _select(self) -> str:
        return f"SELECT {self.key('t')} AS k, {self.kind.datum(self, 't')} AS v FROM"

    def _select_all(self) -> str:
        return f"{self._select()} {self.name} t WHERE t.{spi.quote(self.column['name'])} IS NOT NULL"

    def describe(self, key: object) -> str:
        """A row's value, for an error message."""
        return f"column {self.column['name']} of {self.name}" + ("" if key is None else f" at key {key!s:.200}")

    def first(self) -> tuple[Any, bytes] | None:
        with as_owner(self.owner):
            return next(((row["k"], row["v"]) for row in plpy.execute(f"{self._select_all()} LIMIT 1")), None)

    def first_key_where(self, condition: str) -> bytes | None:
        """The key, in the server's encoding, of a row `t` that has a value to index and meets `condition`."""
        sql = f"""SELECT convert_to({self.key_text("t")}, getdatabaseencoding()) FROM {self.name} t
            WHERE t.{spi.quote(self.column["name"])} IS NOT NULL AND {condition} LIMIT 1"""
        with as_owner(self.owner):
            return spi.value(plpy.execute(sql))

    def check_look_up(self) -> None:
        """Raises if rows cannot be found by their keys, as every search and flush will need."""
        key = f"(SELECT NULL::{'text' if self.key_kind.is_text else 'bigint'})"
        with as_owner(self.owner):
            spi.prepare(f"SELECT FROM {self.name} t WHERE {self.has_key('t', key)}")

    def scan(self, row_bytes: int) -> Iterator[tuple[list[Any], list[bytes]]]:
        """The keys and datums of all rows that have one, in batches."""
        with as_owner(self.owner):
            cursor, datums = plpy.cursor(self._select_all()), list[bytes]()
        while True:
            with as_owner(self.owner):
                rows = cursor.fetch(batch_rows(row_bytes, datums))
            if not len(rows):
                return cursor.close()
            datums = [row["v"] for row in rows]
            yield [row["k"] for row in rows], datums

    def fetch(self, keys: Sequence[Any], row_bytes: int) -> Iterator[tuple[list[Any], list[bytes]]]:
        """As `scan`, for the rows with these distinct keys."""
        stop, datums = 0, list[bytes]()
        while stop < len(keys):
            start, stop = stop, stop + batch_rows(row_bytes, datums)
            with as_owner(self.owner, by_key=True):
                rows = [row for row in self._look_up(keys[start:stop]) if row["v"] is not None]
            datums = [row["v"] for row in rows]
            yield [row["k"] for row in rows], datums

    def _look_up(self, keys: Sequence[Any]) -> Any:
        # OFFSET keeps it a look-up for each key, even if the plan was made while the table was empty.
        sql = (
            f"SELECT r.* FROM unnest($1) u (k), LATERAL ({self._select()} {self.name} t"
            f" WHERE {self.has_key('t', 'u.k')} OFFSET 0) r"
        )
        try:
            return self.plan(sql, self.key_array).execute([keys])
        except plpy.SPIError as failure:
            if not self.key_kind.is_text or sqlstate(failure).startswith(NOT_THE_INPUTS_FAULT):
                raise
        # A role that writes the table can log any text, and one that is no key must not break the index.
        return self.plan(sql, self.key_array).execute([self._well_formed(keys)])

    def _well_formed(self, keys: Sequence[str]) -> list[str]:
        """Those of these texts that the key's types accept."""
        values = ", ".join(self._key_parts("k"))
        try:
            self.plan(f"SELECT {values} FROM unnest($1) k", "text[]").execute([keys])
            return list(keys)
        except plpy.SPIError as failure:
            if sqlstate(failure).startswith(NOT_THE_INPUTS_FAULT):
                raise
        half = len(keys) // 2
        return self._well_formed(keys[:half]) + self._well_formed(keys[half:]) if half else []

    def parse_keys(self, texts: Sequence[str]) -> list[Any]:
        """The distinct keys among logged texts."""
        if self.key_kind.is_text:
            return list(dict.fromkeys(texts))
        numbers = (int(text) for text in texts if len(text) <= 20 and text.removeprefix("-").isdecimal())
        return [number for number in dict.fromkeys(numbers) if -(2**63) <= number < 2**63]
