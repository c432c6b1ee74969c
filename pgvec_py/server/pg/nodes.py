"""PostgreSQL's own parse of a statement, read from the text form of its nodes.

That form names its fields, so it needs no layout of any version. All that calls PostgreSQL here must run within a
`guard.subtransaction`.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from ctypes import c_uint, c_uint64, string_at

from pgvec_py.native.kernels import offsets
from pgvec_py.server.pg import guard

OID = 2**32 - 1  # masks a function's result
_TOKEN = re.compile(rb"\{CONST [^{}]*\}|[(){}]|(?:\\.|[^ \n\t(){}\\])+", re.DOTALL)


class Node:
    """A node with its text. A field holds a node, a list or a bare token; a constant's are not read."""

    def __init__(self, kind: str, text: memoryview, fields: dict[str, Item]) -> None:
        self.kind = kind
        self._text = text
        self._fields = fields
        self._pointer = 0

    def mentions(self, text: bytes) -> bool:
        return text in bytes(self._text)

    def word(self, field: str) -> str:
        found = self._fields[field]
        assert isinstance(found, bytes)
        return found.decode()

    def number(self, field: str) -> int:
        return int(self.word(field))

    def child(self, field: str) -> Node:
        (found,) = self.children(field)
        return found

    def children(self, field: str) -> list[Node]:
        """Returns the nodes of a field that has a list, one node or none."""
        found = self._fields.get(field)
        return [item for item in (found if isinstance(found, list) else [found]) if isinstance(item, Node)]

    def descendants(self) -> list[Node]:
        """Returns this node and all below it, in the order of the text."""
        found = []
        waiting = [self]
        while waiting:
            node = waiting.pop()
            found.append(node)
            waiting += [child for field in node._fields for child in node.children(field)][::-1]
        return found

    def functions(self) -> list[int]:
        """Returns the oids of the functions that an expression calls, those of its operators too."""
        fields = "funcid", "opfuncid"
        return [*{node.number(field) for node in self.descendants() for field in fields if field in node._fields}]

    def pointer(self) -> int:
        """Returns the node as PostgreSQL's functions take it, which lasts only for the SQL function's call."""
        self._pointer = self._pointer or pointer_to(bytes(self._text))
        return self._pointer

    def text(self) -> bytes:
        return bytes(self._text)

    def is_true(self, function: str) -> bool:
        """Asks one of PostgreSQL's predicates about the node, such as contain_volatile_functions."""
        return bool(guard.call(function, self.pointer()) & 0xFF)

    def equals(self, pointer: int) -> bool:
        return bool(guard.call("equal", self.pointer(), pointer) & 0xFF)

    def sql(self, rel: int, alias: str = "") -> str:
        """Spells an expression over one table for the current search_path, with `alias` before its columns."""
        name = guard.to_server(alias or "t")
        context = guard.call("deparse_context_for", name, rel)
        return guard.from_server(
            string_at(guard.call("deparse_expression", self.pointer(), context, bool(alias), True))
        )


Item = Node | list["Item"] | bytes


def pointer_to(text: bytes) -> int:
    return guard.call("stringToNode", text)


def parse(text: bytes) -> Node:
    """Reads the text of a node. It keeps its own stack, since an expression may be nested deeply."""
    whole = memoryview(text)
    open_items: list[tuple[int, list[Item]]] = [(0, [])]
    for token in _TOKEN.finditer(text):
        item: Item = token[0]
        if item in (b"(", b"{"):
            open_items.append((token.start(), []))
            continue
        if item == b")":
            item = open_items.pop()[1]
        elif item == b"}":
            start, items = open_items.pop()
            item = _node(items, whole[start : token.end()])
        elif token[0].startswith(b"{"):
            item = Node("CONST", whole[token.start() : token.end()], {})
        open_items[-1][1].append(item)
    (found,) = open_items[0][1]
    assert isinstance(found, Node)
    return found


def _node(items: list[Item], text: memoryview) -> Node:
    kind, *rest = items
    assert isinstance(kind, bytes)
    fields: dict[str, Item] = {}
    remaining = iter(rest)
    for item in remaining:
        if isinstance(item, bytes) and item.startswith(b":"):
            fields.setdefault(item[1:].decode("latin-1"), next(remaining, b""))
    return Node(kind.decode(), text, fields)


def _word_at(address: int) -> int:
    return c_uint64.from_address(address).value


def _first_of(nodes: int) -> int:
    return _word_at(_word_at(nodes + offsets.LIST_ELEMENTS))


def query(sql: str, parameter_types: Sequence[int] = ()) -> Node:
    """Analyses one SELECT as the current role, and adds the row-level policies that apply to it."""
    source = guard.to_server(sql)
    statement = _first_of(guard.call("pg_parse_query", source))
    types = bytes((c_uint * len(parameter_types))(*parameter_types))
    queries = guard.call("pg_analyze_and_rewrite_fixedparams", statement, source, types, len(parameter_types), 0)
    return parse(string_at(guard.call("nodeToString", _first_of(queries))))


def oid_of(function: str, *arguments: int) -> int:
    """Calls a function of PostgreSQL that returns an oid or a small number."""
    return guard.call(function, *arguments) & OID
