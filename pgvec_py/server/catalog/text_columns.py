"""Indexes columns of text, whose words come from PostgreSQL's text search configurations."""

from __future__ import annotations

import plpy

from pgvec_py.core.errors import BAD_PARAMETER, NO_SUCH_OBJECT, WRONG_TYPE, PgvecError
from pgvec_py.core.options import BM25_DEFAULTS
from pgvec_py.runtime.keys import KeyKind
from pgvec_py.runtime.postings import PendingTexts, Ranker
from pgvec_py.server.pg import spi
from pgvec_py.server.pg.failures import sqlstate

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pgvec_py.core.options import Spec
    from pgvec_py.server.catalog.definition import Definition
    from pgvec_py.server.catalog.table import Table

TEXT_TYPES = ("text", "varchar", "bpchar", "citext")
# No such object, a bad name, bad syntax, no such schema, and a name in another database.
NOT_A_CONFIGURATION = (NO_SUCH_OBJECT, "42602", "42601", "3F000", "0A000")
_QUALIFIED = """SELECT format('%s.%I', cfgnamespace::regnamespace, cfgname) FROM pg_ts_config
    WHERE oid = $1 AND cfgnamespace <> pg_my_temp_schema()"""
# The trigger's reference follows a rename. pg_depend has no row for a built-in one, or for a partition's trigger.
_CONFIGURATION = """SELECT coalesce((
    SELECT d.refobjid FROM pg_trigger t JOIN pg_depend d ON d.classid = 'pg_trigger'::regclass AND d.objid = t.oid
    WHERE t.tgrelid = ANY (ARRAY(SELECT relid::oid FROM pg_partition_ancestors($1)) || $1) AND t.tgname = $2
        AND d.refclassid = 'pg_ts_config'::regclass LIMIT 1
), $3::regconfig::oid)"""


def configuration(language: str) -> str:
    """Returns the name, with its schema, of the text search configuration that the caller means."""
    try:
        found = spi.value(spi.run("SELECT $1::pg_catalog.regconfig::pg_catalog.oid", "text", language))
    except plpy.SPIError as failure:
        if sqlstate(failure) not in NOT_A_CONFIGURATION:
            raise
        found = None
    name = spi.value(spi.read(_QUALIFIED, "oid", found))
    if name is None:
        raise PgvecError(
            NO_SUCH_OBJECT,
            f"language is {language!r:.80}; expected a text search configuration, such as english or simple",
            "SELECT cfgname FROM pg_ts_config lists them.",
        )
    return str(name)


def words_of(config: int, text: str) -> bytes:
    """Returns the words of a text as the datum that kernels take."""
    words: bytes = spi.run("SELECT pgvec._words($1, $2) AS words", "oid text", config, text)[0]["words"]
    return words


class TextColumn:
    """The `ColumnKind` of a BM25 index."""

    def __init__(self, rel: int, definition: Definition) -> None:
        self._rel = rel
        self._definition = definition
        self._config = 0

    @property
    def config(self) -> int:
        """The oid of the index's text search configuration, which is looked up at its first use."""
        if not self._config:
            trigger = f"pgvec_{self._definition.tag}_insert"
            name = self._definition.configuration
            self._config = int(spi.value(spi.read(_CONFIGURATION, "oid name text", self._rel, trigger, name)))
        return self._config

    def validate_column(self, table: Table, definition: Definition) -> None:
        spec = definition.spec
        column = table.column
        if column.type_name not in TEXT_TYPES:
            raise PgvecError(WRONG_TYPE, f"column {column.name} has type {column.type}; method bm25 expects text")
        for name, default in (("metric", "cosine"), ("dims", 0), ("recall", 0.95)):
            if getattr(spec, name) != default:
                raise PgvecError(BAD_PARAMETER, f"{name} is {getattr(spec, name)!r:.80}; method bm25 takes none")
        language = (BM25_DEFAULTS | spec.options)["language"]
        definition.configuration = configuration(str(language))

    def first_length(self, table: Table) -> int:
        return 0

    def datum(self, table: Table, row: str) -> str:
        return f"pgvec._words({self.config}, {self.compared(table, row)})"

    def compared(self, table: Table, row: str) -> str:
        return f'{row}.{table.column.quoted}::pg_catalog.text COLLATE pg_catalog."default"'

    def checked(self, table: Table, key: str, definition: Definition) -> str:
        """Refuses no text, but names the configuration, so that it cannot be dropped and is restored first."""
        name = plpy.quote_literal(definition.configuration)
        return f"CASE WHEN {name}::pg_catalog.regconfig IS NOT NULL THEN {key} END"

    def pending(self, spec: Spec, key_kind: KeyKind) -> PendingTexts:
        return PendingTexts(spec, key_kind)

    def searcher(self, spec: Spec, key_kind: KeyKind) -> Ranker:
        return Ranker(spec, key_kind)
