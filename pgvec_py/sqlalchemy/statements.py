"""The kinds of SELECT that the search functions return, with the methods that they add to SQLAlchemy's."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Self, cast

from sqlalchemy import ColumnElement, FromClause, Select, TableValuedAlias, and_, exc, inspect

from pgvec_py.sqlalchemy import grouping, internals
from pgvec_py.sqlalchemy.aliases import Expression, ResultRow
from pgvec_py.sqlalchemy.arguments import BIND_TYPES, QUERY, TIE_BREAK, Arguments, SearchQuery, bound
from pgvec_py.sqlalchemy.shape import sorts_as_server
from pgvec_py.sqlalchemy.source import Entity, Source, primary_key_in


def _all_equal(left: Sequence[Expression], right: Sequence[Expression]) -> ColumnElement[bool]:
    return and_(*(a == b for a, b in zip(left, right, strict=True)))


# Only the bare name means "any columns" in both versions: 2.0 takes one tuple, and 2.1 a parameter for each column.
class Search(Select):  # type: ignore[type-arg]
    """A SELECT over the hits of a search. `hits.c` has the search's own columns."""

    inherit_cache = True
    stringify_dialect = "postgresql"
    hits: TableValuedAlias
    _source: Source
    _search_query: SearchQuery

    @classmethod
    def over_hits(cls, source: Source, hits: TableValuedAlias) -> Self:
        """Make the statement that joins `source` to `hits`. It cannot run before `with_arguments` is applied."""
        statement = cls().select_from(source.entity)
        statement.hits = hits
        statement._source = source
        return statement.join(hits, _all_equal(source.keys, statement._hit_keys("key")))._with_results()

    def with_arguments(self, search_query: SearchQuery, /, **values: object) -> Self:
        """Return a copy that passes `values` to the search's SQL function, but for those that are None."""
        given = {name: bound(value, BIND_TYPES[name]) for name, value in values.items() if value is not None}
        statement = self.where(Arguments(search_query, given))
        statement._search_query = search_query
        return statement

    def filter_by(self, **values: object) -> Self:
        """Look names up in the searched table, where SQLAlchemy would look in the hits as well, or in them alone."""
        entity = self._source.entity
        columns = entity.c if isinstance(entity, FromClause) else entity
        joins_only_hits = internals.SelectClauses(self).join_count == 1
        own = [name for name in values if joins_only_hits and hasattr(columns, name)]
        statement = self.where(*(getattr(columns, name) == values[name] for name in own))
        others = {name: value for name, value in values.items() if name not in own}
        return super(Search, statement).filter_by(**others)

    @internals.generative  # distinct_on() calls the in-place form that this adds
    def distinct(self, *expr: object) -> Self:
        """Apply DISTINCT, and order by the distance and key in place of the hits' position, which is not selected."""
        order = internals.SelectClauses(self).order_by
        internals.distinct_in_place(self, expr)
        if not expr and list(order[:1]) == [self.hits.c.position]:
            keys = [internals.annotate(key, TIE_BREAK, True) for key in self._source.keys]
            internals.order_in_place(self, [self._best_first(), *keys, *order[1:]])
        return self

    def _with_results(self) -> Self:
        """Add the default columns and order: each row with its distance or score, best first."""
        source = self._source
        measure = self.hits.c.score if "score" in self.hits.c else self.hits.c.distance
        order = [self._best_first(), *source.keys] if sorts_as_server(source.keys) else [self.hits.c.position]
        return cast(Self, self.add_columns(source.entity, measure).order_by(*order))

    def _best_first(self) -> Expression:
        return self.hits.c.score.desc() if "score" in self.hits.c else self.hits.c.distance

    def _measure(self, name: str) -> ColumnElement[float]:
        """Return the distance or score column, marked so that another search's statement can refuse it."""
        return internals.annotate(self.hits.c[name], QUERY, self._search_query)

    def _hit_keys(self, prefix: str) -> list[Expression]:
        return [self.hits.c[f"{prefix}_{i}"] for i in range(len(self._source.keys))]

    def _key_of(self, row: ResultRow) -> tuple[object, ...]:
        """Read the primary key from a result's mapped instance or its columns, with None for what is missing."""
        source = self._source
        instance = row._mapping.get(source.entity) if source.key_attributes else None
        if instance is not None:
            return tuple(getattr(instance, name) for name in source.key_attributes)
        return tuple(row._mapping.get(column) for column in source.keys)

    def _after(self, row: ResultRow | None, key: object, measure: str, value: float | None) -> Self:
        """Start after `row`, or after the row with this `key` whose column `measure` has this `value`."""
        if row is not None:
            value = row._mapping[self.hits.c[measure]]
            key = self._key_of(row)
        columns = self._source.keys
        fields = key if isinstance(key, tuple) else (key,)
        if value is None or len(fields) != len(columns) or any(field is None for field in fields):
            raise exc.ArgumentError(f"after() needs a row with its primary key and {measure}, or key= and {measure}=")
        after_key = {f"after_key_{i}": bound(field, columns[i].type) for i, field in enumerate(fields)}
        statement = self.where(Arguments(self._search_query, after_key))
        return statement.with_arguments(self._search_query, **{f"after_{measure}": value})


class Groupable(Search):
    """A search for one query, which can find the best rows of the best groups."""

    inherit_cache = True
    _has_groups: bool = False  # whether group_by() was ever called

    def group_by(self, *terms: object, per_group: int | None = None) -> Self:
        """Select the best `per_group` rows, by default one, of each of the best groups. The limit counts groups.

        A statement that neither selects nor sorts by the plain distance or score has SQL's own GROUP BY instead.
        """
        statement = internals.copy_of(self)
        statement._has_groups = True
        count = grouping.take_out(statement)
        statement = Select.group_by(statement, *terms)  # type: ignore[arg-type]
        if per_group is not None or (terms and terms[0] is None):
            count = None if per_group is None else bound(per_group, BIND_TYPES["per_group"])
        grouping.put_in(statement, self.hits, self._source, self._search_query, count)
        return statement


def _regrouping(method: Callable[..., Groupable]) -> Callable[..., Groupable]:
    """Wrap a method of SELECT after which group_by() can have its other meaning, or has a new limit to count."""

    @wraps(method)
    def call(self: Groupable, *args: object, **kw: object) -> Groupable:
        statement = method(self, *args, **kw)
        if self._has_groups:
            count = grouping.take_out(statement)
            grouping.put_in(statement, self.hits, self._source, self._search_query, count)
        return statement

    return call


for _name in ("add_columns", "with_only_columns", "order_by", "limit", "fetch", "slice"):
    setattr(Groupable, _name, _regrouping(getattr(Select, _name)))


class Nearest(Groupable):
    """A SELECT of the rows nearest to a vector, as `nearest` returns it."""

    inherit_cache = True

    @property
    def distance(self) -> ColumnElement[float]:
        return self._measure("distance")

    def after(self, row: ResultRow | None = None, *, key: object = None, distance: float | None = None) -> Self:
        """Select the page after `row`, the last of a page; or after the row with this `key` and `distance`."""
        return self._after(row, key, "distance", distance)


class Ranked(Groupable):
    """A SELECT of the rows with the highest scores, as `search_text` returns it."""

    inherit_cache = True

    @property
    def score(self) -> ColumnElement[float]:
        return self._measure("score")


class Hybrid(Ranked):
    """A SELECT of the rows that rank best by vector and text together, as `hybrid` returns it."""

    inherit_cache = True

    def after(self, row: ResultRow | None = None, *, key: object = None, score: float | None = None) -> Self:
        """Select the page after `row`, the last of a page; or after the row with this `key` and `score`."""
        return self._after(row, key, "score", score)


class Neighbors(Search):
    """A SELECT of each row paired with its nearest others, as `neighbors` returns it."""

    inherit_cache = True

    @property
    def distance(self) -> ColumnElement[float]:
        return self._measure("distance")

    @property
    def rank(self) -> ColumnElement[int]:
        return self.hits.c.rank

    def join_neighbor(self, alias: Entity) -> Self:
        """Join `alias`, an alias of the searched class or table, as the neighbour's row."""
        keys = primary_key_in(inspect(alias, raiseerr=True).selectable, self._source.table)
        return self.join(alias, _all_equal(keys, self._hit_keys("neighbor_key")))

    def _with_results(self) -> Self:
        """Add the default columns and order: the two keys of each pair, its distance and its rank."""
        keys = self._source.keys
        names = ["id"] if len(keys) == 1 else [key.name for key in keys]
        own = [key.label(name) for key, name in zip(keys, names, strict=True)]
        other = [key.label(f"neighbor_{name}") for key, name in zip(self._hit_keys("neighbor_key"), names, strict=True)]
        pairs = self.add_columns(*own, *other, self.hits.c.distance, self.rank)
        return cast(Self, pairs.order_by(*keys, self.rank))
