"""An index's definition, and the JSON in which its triggers, its records and every dump carry it."""

from __future__ import annotations

from pgvec_py.core import jsontext
from pgvec_py.core.options import Spec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypedDict

    from pgvec_py.core.options import Tuning

    class Changes(TypedDict, total=False):
        """The parts of a definition that no segment depends on, and so can change with no build."""

        name: str
        recall: float
        tuning: Tuning | None


TAG_BITS = 31  # an index's id is its table's oid, and then the tag in this many bits


class Definition:
    """Says what create_index was asked for. The `dims` of its spec is 0 if the first vector is to fix the length."""

    def __init__(
        self, name: str, tag: int, spec: Spec, configuration: str | None = None, keyless: bool = False
    ) -> None:
        self.name = name
        self.tag = tag  # a random number that tells this index's triggers from the table's others
        self.spec = spec
        self.configuration = configuration  # the text search configuration of a text index, with its schema
        # Whether the named table has no primary key, as it cannot with foreign partitions. Its partitions have one.
        self.keyless = keyless
        self.filter_columns: list[str] = []  # as they were spelled at first; `filter_columns.of` follows renames

    def to_json(self) -> str:
        fields = {"name": self.name, "tag": self.tag, **vars(self.spec)}
        if self.spec.of_text:
            fields |= {"metric": None, "recall": 1, "configuration": self.configuration}
        if self.filter_columns:
            fields["filter_columns"] = self.filter_columns
        if self.keyless:
            fields["keyless"] = True
        return jsontext.dumps(fields)


def parse(text: str) -> Definition:
    """Reads a definition that is registered, and so has passed `parse_checked`."""
    given = jsontext.loads(text)
    spec = Spec(given["method"], given["metric"], given["dims"], given["recall"], given["options"], given.get("tuning"))
    definition = Definition(given["name"], given["tag"], spec, given.get("configuration"), bool(given.get("keyless")))
    definition.filter_columns = [*map(str, given.get("filter_columns", ()))]
    return definition


def parse_checked(text: str) -> Definition | None:
    """Reads a trigger's argument, which anyone may have written. Returns None unless it is a definition."""
    try:
        definition = parse(text)
        definition.spec.check()
    except (KeyError, TypeError, ValueError, StopIteration):
        return None
    dims = definition.spec.dims
    return definition if type(definition.name) is str and type(dims) is int and dims >= 0 else None


def tag_of(text: str) -> int | None:
    """Returns the tag in a trigger's argument, or None if it has no valid one."""
    try:
        tag = jsontext.loads(text)["tag"]
    except (KeyError, TypeError, ValueError, StopIteration):
        return None
    return tag if type(tag) is int and 0 < tag < 2**TAG_BITS else None


def with_changes(text: str, changes: Changes) -> str:
    """Returns a definition's JSON with these changes, and all else as it was."""
    return jsontext.dumps(jsontext.loads(text) | changes)
