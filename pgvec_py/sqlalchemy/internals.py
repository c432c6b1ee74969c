"""The only module that uses SQLAlchemy's private names, so the first to check against a new SQLAlchemy release.

SQLAlchemy has no public way to read a statement's clauses, or to compile a part of one. Hence the upper bound on its
version in pyproject.toml.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from sqlalchemy import ClauseElement, ColumnElement, Dialect, FromClause, Select, Table, TableValuedAlias
from sqlalchemy.dialects.postgresql.base import PGDialect
from sqlalchemy.schema import SchemaItem
from sqlalchemy.sql.base import SchemaEventTarget, _generative
from sqlalchemy.sql.cache_key import HasCacheKey
from sqlalchemy.sql.compiler import IdentifierPreparer, SQLCompiler
from sqlalchemy.sql.elements import _anonymous_label, _textual_label_reference
from sqlalchemy.sql.visitors import InternalTraversal

from pgvec_py.sqlalchemy.aliases import Expression, Parameter, SelectStatement, SqlType

if TYPE_CHECKING:  # a user of Core alone need not load the ORM
    from sqlalchemy.orm import Mapper
    from sqlalchemy.orm.util import AliasedInsp

T = TypeVar("T")
S = TypeVar("S", bound=SelectStatement)
ElementClass = TypeVar("ElementClass", bound=type[ClauseElement])

# The places where SQLAlchemy 2.1 keeps what .ext() adds, such as distinct_on().
_EXTENSION_POINTS = ("_post_select_clause", "_pre_columns_clause", "_post_criteria_clause", "_post_body_clause")


# Statements


class SelectClauses:
    """Gives read access to the clauses of a SELECT."""

    def __init__(self, select: SelectStatement) -> None:
        self._select = select

    @property
    def columns(self) -> Iterable[ClauseElement]:
        return self._select._all_selected_columns

    @property
    def where(self) -> Sequence[Expression]:
        return self._select._where_criteria

    @property
    def group_by(self) -> Sequence[Expression]:
        return self._select._group_by_clauses

    @property
    def having(self) -> Sequence[Expression]:
        return self._select._having_criteria

    @property
    def order_by(self) -> Sequence[Expression]:
        return self._select._order_by_clauses

    @property
    def limit(self) -> Expression | None:
        """The count of LIMIT or of FETCH, whichever the statement has."""
        fetch = self._select._fetch_clause
        return self._select._limit_clause if fetch is None else fetch

    @property
    def limit_can_be_null(self) -> bool:
        """Whether there is a limit that is an expression, and not a plain integer."""
        return self.limit is not None and not self._select._simple_int_clause(self.limit)

    @property
    def offset(self) -> Expression | None:
        return self._select._offset_clause

    @property
    def has_limit_or_offset(self) -> bool:
        return self._select._has_row_limiting_clause

    def has_fetch_option(self, option: str) -> bool:
        """Tell whether the statement has FETCH with `option`, which is "percent" or "with_ties"."""
        options = self._select._fetch_clause_options
        return self._select._fetch_clause is not None and options is not None and options[option]

    @property
    def is_distinct(self) -> bool:
        return self._select._distinct

    @property
    def has_distinct_on(self) -> bool:
        """Whether distinct() was given columns. The newer distinct_on() is an extension instead."""
        return bool(self._select._distinct_on)

    @property
    def has_extension(self) -> bool:
        return any(getattr(self._select, place, None) is not None for place in _EXTENSION_POINTS)

    @property
    def skips_locked(self) -> bool:
        locking = self._select._for_update_arg
        return locking is not None and locking.skip_locked

    @property
    def prefixes_and_suffixes(self) -> list[ClauseElement]:
        return [text for text, _ in (*self._select._prefixes, *self._select._suffixes)]

    @property
    def hints(self) -> list[str]:
        return [text for _, text in self._select._statement_hints]

    @property
    def join_count(self) -> int:
        """The number of calls of join(), including those made before a with_only_columns()."""
        earlier = sum(len(entities._setup_joins) for entities in self._select._memoized_select_entities)
        return earlier + len(self._select._setup_joins)


# Decorates a method that changes its statement, so that it works on a copy. It adds the form `.non_generative` too.
generative = _generative


def distinct_in_place(select: SelectStatement, expressions: Sequence[object]) -> None:
    """Apply SQLAlchemy's own distinct() to `select` itself, and not to a copy."""
    Select.distinct.non_generative(select, *expressions)  # type: ignore[attr-defined]


def order_in_place(select: SelectStatement, terms: Iterable[Expression]) -> None:
    """Replace the ORDER BY of `select` itself, and not of a copy."""
    select._order_by_clauses = tuple(terms)


def copy_of(select: S) -> S:
    """Return a copy of a statement, to be changed in place."""
    return select._generate()


def regroup_in_place(select: SelectStatement, where: Iterable[Expression], group_by: Iterable[Expression]) -> None:
    """Replace the WHERE list and the GROUP BY of `select` itself."""
    select._where_criteria = tuple(where)
    select._group_by_clauses = tuple(group_by)


def limit_in_place(select: SelectStatement, count: Expression) -> None:
    """Replace the count of the LIMIT or the FETCH of `select` itself, whichever it has."""
    if select._fetch_clause is None:
        select._limit_clause = count
    else:
        select._fetch_clause = count


def label_named_by(term: ClauseElement) -> str | None:
    """Return the string that was given as a term of GROUP BY or ORDER BY, or None if an expression was."""
    return term.element if isinstance(term, _textual_label_reference) else None


def raw_select(
    columns: Sequence[Expression],
    froms: Sequence[FromClause],
    conditions: Sequence[Expression],
    correlated: Collection[FromClause],
) -> SelectStatement:
    """Make a SELECT that the ORM leaves alone, and that correlates to `correlated` and nothing else."""
    return Select._create_raw_select(
        _raw_columns=list(columns),
        _from_obj=tuple(froms),
        _where_criteria=tuple(conditions),
        _correlate=tuple(correlated),
        _auto_correlate=False,
    )


# Parts of statements


def annotate(element: ColumnElement[T], name: str, value: object) -> ColumnElement[T]:
    """Return a copy of `element` that renders the same, and carries `value` under `name`."""
    return element._annotate({name: value})


def annotations_of(element: ClauseElement) -> Mapping[str, object]:
    return element._annotations


def mapping_of(column: Expression) -> "Mapper[object] | AliasedInsp[object] | None":
    """Return the mapper or the ORM alias that a column came from, or None for a Core column."""
    return column._annotations.get("parententity")


def froms_within(from_: FromClause) -> Sequence[FromClause]:
    """Return `from_` and, if it is a join, all that it joins."""
    return from_._from_objects


def is_anonymous_name(name: str | None) -> bool:
    """Tell whether SQLAlchemy made up this name of an alias."""
    return isinstance(name, _anonymous_label)


def clone_with_key(parameter: Parameter) -> Parameter:
    """Copy a parameter under the same key, so that the copy gets the original's value at each execution."""
    return parameter._clone(maintain_key=True)


def lambda_variable_value(element: Expression) -> Expression | None:
    """Return what `element` stands for if it wraps a variable of a lambda statement, and else None."""
    return getattr(element, "_resolved", None)


# Types and dialects


def dialect_type(type_: SqlType, dialect: Dialect) -> SqlType:
    """Return the type that `dialect` really uses for `type_`, beneath any variant or TypeDecorator."""
    return type_._unwrapped_dialect_impl(dialect)


def is_untyped(type_: SqlType) -> bool:
    return type_._isnull


def has_bind_expression(type_: SqlType) -> bool:
    """Tell whether the type wraps each of its parameters in some SQL."""
    return type_._has_bind_expression


def is_cast_by_driver(type_: SqlType, dialect: Dialect) -> bool:
    """Tell whether the dialect writes a cast after each parameter of this type."""
    return dialect._bind_typing_render_casts and dialect_type(type_, dialect).render_bind_cast


def bind_processor_of(type_: SqlType, dialect: Dialect) -> Callable[[object], object] | None:
    """Return the function that turns a value of the type into what the driver takes, if one is needed."""
    return type_._cached_bind_processor(dialect)


def literal_processor_of(type_: SqlType, dialect: Dialect) -> Callable[[object], str] | None:
    """Return the function that writes a value of the type as a SQL constant, if it has one."""
    return type_._cached_literal_processor(dialect)


def plain_dialect() -> Dialect:
    """Make a dialect that writes SQL for no driver, and so doubles neither percent signs nor backslashes."""
    dialect = PGDialect(paramstyle="named")  # type: ignore[no-untyped-call]
    dialect._backslash_escapes = False
    return dialect


def doubles_percents(preparer: IdentifierPreparer) -> bool:
    """Tell whether the driver needs each % in a statement written as %%."""
    return preparer._double_percents


# Compilers


def current_select(compiler: SQLCompiler) -> SelectClauses:
    """Return the SELECT that `compiler` is in the middle of, as the ORM has rewritten it."""
    return SelectClauses(cast(SelectStatement, compiler.stack[-1]["selectable"]))


def current_froms(compiler: SQLCompiler) -> list[FromClause]:
    """Return the FROM list of the current SELECT in order, without what it correlates to."""
    level = compiler.stack[-1]
    froms: list[FromClause] = level["compile_state"].froms  # type: ignore[attr-defined]
    return [from_ for from_ in froms if from_ in level["asfrom_froms"]]


def enter_select(compiler: SQLCompiler, froms: set[FromClause], enclosing: set[FromClause]) -> None:
    """Make `compiler` go on as if inside a SELECT from `froms`, itself inside one from `enclosing`."""
    level = {"asfrom_froms": froms, "correlate_froms": froms | enclosing, "selectable": None}
    compiler.stack.append(level)  # type: ignore[arg-type]


def copy_loader_criteria(source: SQLCompiler, target: SQLCompiler) -> None:
    """Make the subqueries that `target` renders obey the with_loader_criteria() of the statement in `source`."""
    target._global_attributes = source._global_attributes


def is_subqueryload(compiler: SQLCompiler) -> bool:
    """Tell whether the statement is the one that subqueryload() derives from the user's."""
    options = getattr(compiler.statement, "_execution_options", ())
    return any(isinstance(key, tuple) and key[0] == "orig_query" for key in options)


def render_conditions(compiler: SQLCompiler, conditions: Sequence[Expression]) -> str:
    """Join conditions by AND as a WHERE clause does, where text() gets no brackets."""
    return cast(str, compiler._generate_delimited_and_list(conditions))  # type: ignore[no-untyped-call]


def render_with_clause(compiler: SQLCompiler) -> str:
    """Render the WITH clause for the common table expressions that `compiler` has met so far."""
    return cast(str, compiler._render_cte_clause())  # type: ignore[no-untyped-call]


def render_plain_in(compiler: SQLCompiler, binary: Expression, options: Mapping[str, object]) -> str:
    """Render an IN as SQLAlchemy does. It has no visit method for that, which an override could fall back on."""
    return compiler._generate_generic_binary(binary, " IN ", **options)  # type: ignore[arg-type]


# Hooks for subclasses


def traversed(**attributes: InternalTraversal) -> Callable[[ElementClass], ElementClass]:
    """Decorate an element class, so that these attributes are in its cache key and are copied with it."""

    def decorate(element_class: ElementClass) -> ElementClass:
        inherited = getattr(element_class, "_traverse_internals", ())
        element_class._traverse_internals = [*inherited, *attributes.items()]
        return element_class

    return decorate


class KeyedBySameness(HasCacheKey):
    """A base for objects that key a statement by which of them are the same, and not by what they hold."""

    def is_same(self, other: Self) -> bool:
        raise NotImplementedError

    def _gen_cache_key(self, anon_map: dict[object, list[Self]], bindparams: object) -> tuple[int]:
        seen = anon_map.setdefault("pgvec_seen", [])
        for number, other in enumerate(seen):
            if self.is_same(other):
                return (number,)
        seen.append(self)
        return (len(seen) - 1,)


class KeptAlias(TableValuedAlias):
    """An alias that many statements share. As a table does, it stands for itself in their cache keys.

    That spares each statement a walk through the alias's function and columns, which is a third of its key.
    """

    inherit_cache = True
    _original: Self  # a copy may have been changed, so it gets the usual key

    @classmethod
    def like(cls, alias: TableValuedAlias) -> Self:
        kept = cls._construct(alias.element, table_value_type=alias._tableval_type)
        kept._original = kept
        return kept

    def _gen_cache_key(self, anon_map: Any, bindparams: Any) -> tuple[object, ...] | None:
        return (self,) if self._original is self else super()._gen_cache_key(anon_map, bindparams)


class TableItem(SchemaItem):
    """A base for objects that can stand among the arguments of `Table`, as constraints do."""

    def attach_to(self, table: Table) -> None:
        """Add this item to a table that is already defined."""
        self._set_parent_with_dispatch(table)

    def on_attach(self, table: Table) -> None:
        """Take note of the table, whichever way the item was added to it."""
        raise NotImplementedError

    def _set_parent(self, parent: SchemaEventTarget, **kw: object) -> None:
        self.on_attach(cast(Table, parent))
