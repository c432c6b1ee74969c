"""The one exception that pgvec raises on purpose, and the SQLSTATEs that it carries."""

NOT_SUPPORTED = "0A000"
BAD_DATA = "22000"
OUT_OF_RANGE = "22003"
NULL_NOT_ALLOWED = "22004"
BAD_PARAMETER = "22023"
UNTRANSLATABLE = "22P05"
READ_ONLY = "25006"
STILL_NEEDED = "2BP01"
SERIALIZATION_FAILURE = "40001"
NO_PRIVILEGE = "42501"
SYNTAX_ERROR = "42601"
AMBIGUOUS = "42702"
NO_SUCH_COLUMN = "42703"
NO_SUCH_OBJECT = "42704"
DUPLICATE_OBJECT = "42710"
WRONG_TYPE = "42804"
WRONG_OBJECT_TYPE = "42809"
BAD_TABLE = "42P16"
DISK_FULL = "53100"
OUT_OF_MEMORY = "53200"
OVER_LIMIT = "54000"
NOT_READY = "55000"
LOCK_NOT_AVAILABLE = "55P03"
CANCELED = "57014"
IO_ERROR = "58030"
CORRUPTED = "XX001"

REBUILD = "Run pgvec.optimize(index, rebuild => true)."  # the hint for damage


class PgvecError(Exception):
    """An error that reaches the user as a PostgreSQL error with this SQLSTATE, message and hint."""

    def __init__(self, sqlstate: str, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.sqlstate = sqlstate
        self.hint = hint
