"""Renders the call of a search function in a statement's FROM list.

A condition outside a search would starve it of rows. So the call is rendered last of all, from the SELECT that
holds it as the compiler finally sees it: by then the ORM has made its joins and added its loader criteria.
"""

from collections.abc import Mapping, Sequence

from sqlalchemy import Dialect, Integer, Table, TableValuedAlias, Uuid, column, exc
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement
from sqlalchemy.sql.visitors import InternalTraversal

from pgvec_py.client.calls import ARGUMENT_TYPES
from pgvec_py.core.options import FIRST_BLOCK, MAX_K
from pgvec_py.sqlalchemy import grouping, internals
from pgvec_py.sqlalchemy.aliases import Expression, SqlType
from pgvec_py.sqlalchemy.filters import Filters
from pgvec_py.sqlalchemy.quoting import IndexReference
from pgvec_py.sqlalchemy.scope import Scope
from pgvec_py.sqlalchemy.shape import Shape, sorts_as_server
from pgvec_py.sqlalchemy.types import QUERY_BYTES

DEFAULT_K = 10  # as in the SQL functions
STABLE = "jsonb_build_object('stable', true)"


@internals.traversed(
    function=InternalTraversal.dp_string,
    indexes=InternalTraversal.dp_plain_obj,
    table=InternalTraversal.dp_has_cache_key,
)
class SearchCall(FunctionElement[object]):
    """A call of `function` on `indexes` of `table`. Its clauses are the key, perhaps of an alias of the table."""

    inherit_cache = True

    def __init__(
        self, function: str, indexes: tuple[IndexReference, ...], table: Table, keys: Sequence[Expression]
    ) -> None:
        super().__init__(*keys)
        self.function = function
        self.indexes = indexes
        self.table = table

    def hits(self, measures: dict[str, SqlType]) -> TableValuedAlias:
        """Make the result, whose columns are `key_0`, ..., `neighbor_key_0`, ..., `measures` and `position`."""
        prefixes = ("key", "neighbor_key") if self.function == "neighbors" else ("key",)
        keys = {f"{prefix}_{i}": key.type for prefix in prefixes for i, key in enumerate(self.table.primary_key)}
        columns = {**keys, **measures, "position": Integer()}
        hits = self.table_valued(*(column(name, type_) for name, type_ in columns.items()))
        # The hits of a table are made once and kept. An alias may be made anew for each statement.
        is_kept = all(getattr(key, "table", None) == self.table for key in self.clauses)
        return internals.KeptAlias.like(hits) if is_kept else hits


def _key_type(table: Table, dialect: Dialect) -> str:
    """Return the SQL type in which the search returns the table's keys."""
    types = [internals.dialect_type(key.type, dialect) for key in table.primary_key]
    match types:
        case [Integer()]:
            return "bigint"
        case [Uuid(native_uuid=native)] if native:
            return "uuid"
    return "text"


def _sql_type(compiler: SQLCompiler, type_: SqlType) -> str:
    """Render a type for a CAST, which takes no collation."""
    sql = compiler.dialect.type_compiler_instance.process(type_, identifier_preparer=compiler.preparer)
    return sql.partition(" COLLATE ")[0]


class _CallWriter:
    """Renders the arguments of a search from the SELECT that holds it."""

    def __init__(self, call: SearchCall, scope: Scope, compiler: SQLCompiler, kw: Mapping[str, object]) -> None:
        self._call = call
        self._scope = scope
        self._select = scope.select
        self._compiler = compiler
        self._kw = kw
        self._given = scope.arguments
        self._groups = grouping.terms_in(self._given)
        self._limit = grouping.as_given(self._select.limit)
        self._keys = list(call.clauses)
        self._key_type = _key_type(call.table, compiler.dialect)

    def arguments(self) -> list[str]:
        """Render all the arguments: first those that go by position, then those that go by name."""
        indexes = [index.render(self._compiler.preparer, self._call.table) for index in self._call.indexes]
        queries = [self._argument(name) for name in ("query", "text") if name in self._given]
        if queries:  # each index is followed by what to look for in it
            required = [item for pair in zip(indexes, queries, strict=False) for item in pair]
        else:
            required = indexes

        named = {} if self._key_type == "bigint" else {"key_type": f"NULL::{self._key_type}"}
        named |= self._after()
        named |= self._extent()
        named |= self._filters()
        named |= self._stability(is_filtered="filter" in named)
        for name in self._given:
            if name in ARGUMENT_TYPES and name not in ("query", "text", *named):
                named[name] = self._argument(name)
        return [*required, *(f"{name} => {text}" for name, text in named.items())]

    def _value(self, element: Expression, sql_type: str) -> str:
        return f"CAST({self._compiler.process(element, **self._kw)} AS {sql_type})"

    def _argument(self, name: str) -> str:
        value = self._given[name]
        if value.type is QUERY_BYTES and not self._kw.get("literal_binds"):
            return self._value(value, "bytea")
        return self._value(value, ARGUMENT_TYPES[name])

    def _after(self) -> dict[str, str]:
        """Render the key of the row that the page follows."""
        after = [value for name, value in self._given.items() if name.startswith("after_key_")]
        if self._groups and (after or (self._select.offset is not None and "k" not in self._given)):
            raise exc.CompileError("a search with group_by() has no pages. Ask for more groups with limit() or k=")
        if not after:
            return {}
        if self._select.is_distinct and not self._select.has_distinct_on and not sorts_as_server(self._keys):
            raise exc.CompileError(
                "after() cannot follow a distinct() page unless the key is one integer or uuid: tied rows would repeat."
                " Use .where(relationship.any(...)) in place of the join, or .offset() with k="
            )
        types = [_sql_type(self._compiler, key.type) for key in self._keys]
        parts = [self._value(part, sql_type) for part, sql_type in zip(after, types, strict=True)]
        if self._key_type == "text":
            # The server knows a key that is not an integer by a text that no session setting changes.
            parts = [f"pgvec._key_text({part})" for part in parts]
        return {"after_id": f"ARRAY[{', '.join(parts)}]::text" if len(parts) > 1 else parts[0]}

    def _extent(self) -> dict[str, str]:
        """Render `k` and `max_distance` so that the search finds every hit that the statement needs."""
        # No row is nearer than NULL, and every row is nearer than NaN, which least() takes for the greatest number.
        bounds = [self._value(bound, "float8") for bound in self._scope.bounds]
        radii = [f"least(coalesce({bound}, '-Infinity'), 'Infinity')" for bound in bounds]
        if "max_distance" in self._given and self._call.function != "search_hybrid":  # where it bounds one side only
            radii.append(self._argument("max_distance"))

        named = {}
        if "k" not in self._given:
            named["k"] = self._k(has_radius=bool(radii))
            limit = self._limit
            if self._call.function == "search" and limit is not None and self._select.limit_can_be_null:
                radii.append(f"CASE WHEN {self._value(limit, 'bigint')} IS NULL THEN 'Infinity'::float8 END")
        if radii:
            named["max_distance"] = f"least({', '.join(radii)})"
        return named

    def _stability(self, is_filtered: bool) -> dict[str, str]:
        """Render the options under which the pages of an OFFSET, and a short first page, are parts of one list."""
        if self._call.function != "search" or self._groups:
            return {}

        def own() -> str:
            return self._argument("options") if "options" in self._given else "NULL::jsonb"

        def stable() -> str:
            return f"{STABLE} || coalesce({own()}, jsonb_build_object())" if "options" in self._given else STABLE

        if self._select.offset is not None:
            return {"options": stable()}
        limit = self._limit
        if limit is None or is_filtered or "k" in self._given:
            return {}
        is_short = f"{self._value(limit, 'bigint')} < {FIRST_BLOCK}"
        return {"options": f"CASE WHEN {is_short} THEN {stable()} ELSE {own()} END"}

    def _k(self, has_radius: bool) -> str:
        """Render how many hits the statement needs, or refuse one for which that is not known."""
        everything = "NULL::integer"
        if self._call.function == "neighbors":  # its LIMIT counts pairs, and not the hits of each row
            return everything if has_radius else str(DEFAULT_K)
        if self._scope.has_full_join:
            raise exc.CompileError(
                "a FULL JOIN would show the rows that the search leaves out as unmatched. Give k= to join the k best"
            )
        obstacle = self._obstacle()
        counts_groups = bool(self._groups) and self._limit is not None  # and so it cannot cut the rows of a radius
        if has_radius and not counts_groups and (obstacle or self._limit is None):
            return everything
        if obstacle:
            can_have_radius = self._call.function == "search" and not counts_groups
            radius = ", or max_distance= for all the rows within a distance" if can_have_radius else ""
            raise exc.CompileError(
                f"{obstacle} can need more hits than the statement returns, so the search could find too few rows."
                f" Give k= to run the statement on the k best{radius}"
            )
        return self._k_for_limit()

    def _obstacle(self) -> str | None:
        # subqueryload's query repeats a statement that has passed the checks.
        if internals.is_subqueryload(self._compiler) and not self._select.has_limit_or_offset:
            return None  # the loader has dropped the ORDER BY, and may have added DISTINCT
        return Shape(self._scope, self._keys).obstacle()

    def _k_for_limit(self) -> str:
        """Render the number of hits that the statement's LIMIT and OFFSET reach."""
        limit = self._limit
        offset = self._select.offset
        k = str(DEFAULT_K) if limit is None else self._value(limit, "integer")
        if offset is not None:
            k += f" + coalesce({self._value(offset, 'integer')}, 0)"
        k = f"greatest({k}, 1)"  # LIMIT 0 is valid, and k => 0 is not
        if limit is None or not self._select.limit_can_be_null:
            return k
        # LIMIT NULL asks for every row. A vector search then has an infinite radius; the others have no radius.
        everything = "NULL" if self._call.function == "search" else MAX_K
        return f"CASE WHEN {self._value(limit, 'bigint')} IS NULL THEN {everything} ELSE {k} END"

    def _filters(self) -> dict[str, str]:
        """Render the conditions, joins and groups that go inside the search, and their values."""
        filters = Filters(self._compiler, self._compiler.stack[-1]["correlate_froms"], **self._kw)

        def render(conditions: Sequence[Expression]) -> str | None:
            return filters.render(conditions, self._call.table, self._scope.froms, self._keys)

        named = {}
        shared = render(self._scope.conditions)
        if shared:
            named["filter"] = filters.as_text(shared)
        if self._call.function == "neighbors":
            own = render([self._given["source"]]) if "source" in self._given else None
            if shared or own:
                named["source_filter"] = filters.as_text(" AND ".join(f"({part})" for part in (shared, own) if part))
        if self._groups:
            table = self._call.table
            terms = [grouping.on_table(term, self._scope.read(term), table, self._keys) for term in self._groups]
            rendered = [str(filters.render([term], table, [table], self._keys)) for term in terms]
            named["group_by"] = filters.as_text(", ".join(rendered))
        if filters.params:
            named["params"] = f"ARRAY[{', '.join(filters.params)}]"
        return named


def _columns(call: SearchCall, hits: TableValuedAlias, compiler: SQLCompiler) -> list[str]:
    """Render the columns of `hits` from those of the SQL function."""
    keys = list(call.table.primary_key)
    as_text = _key_type(call.table, compiler.dialect) == "text"
    columns = []
    for name, hit in hits.c.items():
        prefix, is_key, number = name.rpartition("key_")
        if is_key:
            key = f"{prefix}id"
            if len(keys) > 1:  # a key of several columns comes as the text of an array
                key = f"({key}::text[])[{int(number) + 1}]"
            if as_text:
                key = f"CAST({key} AS {_sql_type(compiler, hit.type)})"
            columns.append(f"{key} AS {name}")
        elif name != "position":
            columns.append(name)
        elif not sorts_as_server(keys):
            columns.append("row_number() OVER () AS position")
    return columns


@compiles(SearchCall)
def _render_call(
    call: SearchCall, compiler: SQLCompiler, enclosing_alias: TableValuedAlias | None = None, **kw: object
) -> str:
    if not compiler.stack:  # SQLAlchemy prints the hits alone in some of its errors
        return f"pgvec.{call.function}()"
    assert enclosing_alias is not None  # a call is only used through `SearchCall.hits`
    scope = Scope(compiler, enclosing_alias)
    kw = {"literal_binds": True} if kw.get("literal_binds") else {}
    # A subquery among the arguments is worked out before the search, so it must not correlate to the searched table.
    level = compiler.stack[-1]
    enclosing = level["correlate_froms"] - level["asfrom_froms"]
    compiler.stack[-1] = {**level, "correlate_froms": enclosing, "asfrom_froms": set()}
    arguments = _CallWriter(call, scope, compiler, kw).arguments()
    compiler.stack[-1] = level
    columns = _columns(call, enclosing_alias, compiler)
    return f"(SELECT {', '.join(columns)} FROM pgvec.{call.function}({', '.join(arguments)}))"
