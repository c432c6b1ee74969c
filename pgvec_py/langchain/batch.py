"""Checks the documents of one write, before anything is spent on embedding them."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias
from uuid import uuid4

from pgvec_py.langchain.values import Json, checked_text, to_json

Metadatas: TypeAlias = Collection[Mapping[Any, object] | None]  # any keys: a Mapping's key type is invariant
Ids: TypeAlias = Collection[object]


class CheckedDocument(NamedTuple):
    """A document that PostgreSQL can store."""

    id: str
    content: str
    metadata: Json


def checked_documents(texts: Iterable[str], metadatas: Metadatas | None, ids: Ids | None) -> list[CheckedDocument]:
    """Returns a document for each text, with a new id where it has none. A ValueError names the first faulty one."""
    contents = list(texts)
    documents = zip(contents, _one_each(contents, metadatas, "metadatas"), _one_each(contents, ids, "ids"), strict=True)
    return [_checked_document(number, *document) for number, document in enumerate(documents)]


def check_count(texts: Collection[object], values: Collection[object], name: str) -> None:
    if len(values) != len(texts):
        raise ValueError(f"{len(texts)} texts came with {len(values)} {name}")


def _one_each(texts: list[str], values: Collection[object] | None, name: str) -> Collection[object]:
    """Returns a value for each text: those given, or None for each where none are."""
    if values is None or len(values) == 0:
        return [None] * len(texts)
    check_count(texts, values, name)
    return values


def _checked_document(number: int, text: object, metadata: object, key: object) -> CheckedDocument:
    try:
        if not isinstance(metadata, Mapping | None):
            raise ValueError(f"metadata is {metadata!r:.80}; expected a dict")
        return CheckedDocument(
            checked_text(str(uuid4() if key is None else key), "the id"),
            checked_text(text, "the text"),
            to_json(metadata or {}, "metadata"),
        )
    except ValueError as error:
        name = f"starting {text!r:.40}" if key is None else f"id {str(key)!r}"
        raise ValueError(f"document {number} ({name}): {error}") from None
