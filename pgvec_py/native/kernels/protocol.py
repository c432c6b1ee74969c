"""What the native library, its linker and the server's Python must agree on. It imports nothing."""

LIBRARY = "pgvec.so"  # in the server's pkglibdir
LIBRARY_PATH = f"$libdir/{LIBRARY}"

# PostgreSQL looks these symbols up by name. Each stands for a kernel of `door`.
ALIASES = {
    "Pg_magic_func": "magic",
    "pg_finfo_pgvec_door_pack": "version_1",
    "pg_finfo_pgvec_door_search": "version_1",
    "pg_finfo_pgvec_door_wake": "version_1",
    "pg_finfo_pgvec_door_note_write": "version_1",
    "pg_finfo_pgvec_door_note_read": "version_1",
}

SHORTCUTS = "pgvec shortcuts"  # the rendezvous variable that holds the address of a `shortcut.Shortcuts`

# How a segment is searched depends on how thinly its nodes pass a filter, rounded to one of so many steps.
RUNGS_AN_OCTAVE = 4
RUNGS = 31 * RUNGS_AN_OCTAVE

# What a worker's round may return, besides the milliseconds to wait before the next.
LEAVE = -1
VACUUM = -2

NEVER = -1  # in place of the seconds until a database next needs a worker

# A database that needs a worker later has a file here, named `<oid>.<seconds since the epoch>`.
CACHE = "pgsql_tmp_pgvec"
QUEUE = "pgsql_tmp_pgvec/pgsql_tmp_queue"
