"""The layouts and numbers that pgvec assumes of PostgreSQL, against the installed server's headers."""

import ast
import ctypes
import os
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from pgvec_py.deploy import host
from pgvec_py.deploy.scripts import PACKAGE
from pgvec_py.native.kernels import door, layers, log, offsets, steps, turns, values

HEADERS = """utils/snapshot.h
    pg_config.h pg_config_manual.h fmgr.h postgres.h nodes/pg_list.h nodes/parsenodes.h postmaster/bgworker.h
    utils/elog.h executor/spi.h storage/lock.h storage/lockdefs.h storage/latch.h storage/waiteventset.h access/xact.h
    utils/guc.h utils/wait_event.h utils/wait_classes.h catalog/pg_authid_d.h access/skey.h access/stratnum.h
    utils/fmgroids.h catalog/pg_operator_d.h catalog/pg_am_d.h access/nbtree.h nodes/primnodes.h storage/relfilenode.h
    storage/relfilelocator.h lib/stringinfo.h utils/rel.h"""
SCALARS = {
    **dict.fromkeys(["SnapshotType", "TransactionId", "int32"], ctypes.c_int32),
    **dict.fromkeys(["char", "bool", "uint8"], ctypes.c_int8),
    **dict.fromkeys(["short", "uint16", "AttrNumber", "StrategyNumber"], ctypes.c_int16),
    **dict.fromkeys(["int", "uint32", "Oid", "NodeTag", "BgWorkerStartTime", "pid_t", "ParseLoc"], ctypes.c_int32),
    **dict.fromkeys(["BackendId", "ProcNumber", "SubTransactionId", "RelFileNumber"], ctypes.c_int32),
    **dict.fromkeys(["Datum", "fmNodePtr", "TupleDesc", "uint64", "PGFunction", "MemoryContext"], ctypes.c_int64),
    **dict.fromkeys(["SMgrRelation", "Form_pg_class"], ctypes.c_int64),
}


class Headers:
    """Reads just enough C for plain structs, enums and numeric macros."""

    def __init__(self, folder):
        text = "\n".join((folder / name).read_text() for name in HEADERS.split() if (folder / name).exists())
        self.text = re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)

    def number(self, name):
        if name.isdigit() or name == "FLEXIBLE_ARRAY_MEMBER":
            return int(name) if name.isdigit() else 0
        if macro := re.search(rf"#define\s+{name}\s+\(?(\w+?)U?(?: << (\d+))?\)?\s", self.text):
            return int(macro[1], 0) << int(macro[2] or 0)
        members = re.findall(r"\w+", re.sub(r"=\s*0", "", re.search(rf"enum[\w\s]*{{([^}}]*\b{name}\b)", self.text)[1]))
        return members.index(name)

    def struct(self, name, last=None):
        """Lays a struct out as C does, as far as its field `last`."""
        match = re.search(rf"struct {name}\s*{{([^{{}}]*)}}", self.text)
        body = (match or re.search(rf"struct\s*{{([^{{}}]*)}}\s*{name};", self.text))[1]
        fields = []
        for declaration in re.sub(r"#.*|pg_node_attr\(.*?\)|\b(const|struct|unsigned)\b", "", body).split(";")[:-1]:
            kind, star, field, count = re.fullmatch(r"\s*(\w+)\s+(\**)(\w+)(?:\[(\w+)\])?\s*", declaration).groups()
            element = ctypes.c_void_p if star else SCALARS.get(kind) or self.struct(kind)
            fields.append((field, element * self.number(count) if count else element))
            if field == last:
                break
        return type(name, (ctypes.Structure,), {"_fields_": fields})

    def offset(self, name, field):
        return getattr(self.struct(name, field), field).offset


@pytest.fixture(scope="module")
def headers(installation):
    folder = host.run(installation.bindir / "pg_config", "--includedir-server").strip()
    return Headers(Path(folder))


def test_the_offsets_of_the_native_library(headers, installation):
    version = installation.version - offsets.OLDEST
    assumed = {
        ("FunctionCallInfoBaseData", "args"): offsets.FIRST_ARGUMENT,
        ("FunctionCallInfoBaseData", "nargs"): offsets.ARGUMENT_COUNT,
        ("RelationData", "rd_att"): offsets.RELATION_DESCRIPTION,
        ("SnapshotData", "xmax"): offsets.SNAPSHOT_XMAX,
        ("SnapshotData", "xip"): offsets.SNAPSHOT_RUNNING,
        ("SnapshotData", "xcnt"): offsets.SNAPSHOT_COUNT,
        ("SnapshotData", "takenDuringRecovery"): offsets.SNAPSHOT_IN_RECOVERY,
        ("ErrorData", "sqlerrcode"): offsets.ERROR_CODE,
        ("StringInfoData", "len"): values.WORD,
        ("List", "elements"): offsets.LIST_ELEMENTS,
        ("RawStmt", "stmt"): offsets.RAW_STATEMENT,
        ("BackgroundWorker", "bgw_type"): offsets.WORKER_TYPE,
        ("BackgroundWorker", "bgw_flags"): offsets.WORKER_FLAGS,
        ("BackgroundWorker", "bgw_start_time"): offsets.WORKER_FLAGS + 4,
        ("BackgroundWorker", "bgw_restart_time"): offsets.WORKER_FLAGS + 8,
        ("BackgroundWorker", "bgw_library_name"): offsets.WORKER_LIBRARY,
        ("BackgroundWorker", "bgw_function_name"): offsets.WORKER_FUNCTION[version],
        ("BackgroundWorker", "bgw_main_arg"): offsets.WORKER_ARGUMENT[version],
        ("LOCKTAG", "locktag_field3"): 8,
        ("LOCKTAG", "locktag_type"): 14,
        ("LOCKTAG", "locktag_lockmethodid"): 15,
        ("SPITupleTable", "tupdesc"): 0,  # as `pg.writing` reads it
        ("SPITupleTable", "vals"): 8,
    }
    assert {place: headers.offset(*place) for place in assumed} == assumed
    assert ctypes.sizeof(headers.struct("Pg_magic_struct")) == offsets.MAGIC_SIZE[version]
    assert ctypes.sizeof(headers.struct("BackgroundWorker")) <= turns.WORKER_BYTES
    assert ctypes.sizeof(headers.struct("ScanKeyData")) == offsets.SCAN_KEY_SIZE
    assert ctypes.sizeof(headers.struct("StringInfoData")) <= values.STRING_BYTES
    assert ctypes.sizeof(headers.struct("FmgrInfo")) <= layers.COMPARISON_BYTES - layers.FUNCTION


def test_the_start_of_an_error(headers):
    # `pg.guard` can be imported only in a backend, so its class is taken from its source.
    source = re.search(r"^class _ErrorData.*?\n\n\n", (PACKAGE / "server/pg/guard.py").read_text(), re.M | re.S)[0]
    names = {"ctypes": ctypes, **vars(ctypes)}
    exec(source, names)
    for field in ("sqlerrcode", "message", "hint"):
        assert getattr(names["_ErrorData"], field).offset == headers.offset("ErrorData", field)


def test_the_numbers(headers):
    assumed = {
        "XACT_SERIALIZABLE": door.SERIALIZABLE,
        "NoLock": door.NO_LOCK,
        "AccessShareLock": door.ACCESS_SHARE,
        "PGC_SUSET": door.SUPERUSER_SETTING,
        "PGC_S_OVERRIDE": door.OVERRIDE,
        "BGWORKER_BYPASS_ALLOWCONN": door.EVEN_IF_CLOSED_TO_CONNECTIONS,
        "BOOTSTRAP_SUPERUSERID": door.BOOTSTRAP_SUPERUSER,
        "LOCKTAG_USERLOCK": turns.USER_LOCK,
        "USER_LOCKMETHOD": turns.USER_LOCK_METHOD,
        "ShareLock": turns.SHARE,
        "ExclusiveLock": turns.EXCLUSIVE,
        "BGWORKER_SHMEM_ACCESS": turns.SHARED_MEMORY,
        "BGWORKER_BACKEND_DATABASE_CONNECTION": turns.WITH_CONNECTION - turns.SHARED_MEMORY,
        "BgWorkerStart_RecoveryFinished": turns.AFTER_RECOVERY,
        "BGW_MAXLEN": turns.NAME_BYTES,
        "PG_WAIT_EXTENSION": turns.WAITING_IN_EXTENSION,
        "PGC_SIGHUP": turns.ON_RELOAD,
    }
    assert {name: headers.number(name) for name in assumed} == assumed
    events = sum(map(headers.number, ["WL_LATCH_SET", "WL_TIMEOUT", "WL_EXIT_ON_PM_DEATH"]))
    assert events == turns.LATCH_TIMEOUT_OR_POSTMASTER_DEATH


def test_the_numbers_of_the_log(headers, db):
    assumed = {
        "AccessShareLock": log.ACCESS_SHARE,
        "BTLessEqualStrategyNumber": log.AT_MOST,
        "BTEqualStrategyNumber": log.EQUALS,
        "BTGreaterEqualStrategyNumber": log.AT_LEAST,
        **{f"F_{name}": getattr(log, name) for name in ("INT8EQ", "XID8EQ", "XID8LE", "XID8GE", "PG_LSN_GE")},
    }
    assert {name: headers.number(name) for name in assumed} == assumed
    sql = "SELECT attname, attnum FROM pg_attribute WHERE attrelid = %s::regclass"
    indexes, changes = (dict(db.execute(sql, [f"pgvec.{table}"]).fetchall()) for table in ("_indexes", "_changes"))
    assert [indexes["id"], indexes["version"]] == [log.ID, log.VERSION]
    names = "index_id", "xid", "seq", "key", "filter_only"
    assert [changes[name] for name in names] == [log.ID, log.XID, log.SEQ, log.KEY, log.FILTER_ONLY]
    assert max(*indexes.values(), *changes.values()) <= log.MOST_COLUMNS


def constants_of(module):
    """The constants of a module that can be imported only in a backend."""
    names = {"steps": steps, **vars(steps)}
    for statement in ast.parse((PACKAGE / module).read_text()).body:
        if isinstance(statement, ast.Assign):
            exec(ast.unparse(statement), names)
    return SimpleNamespace(**names)


def test_the_numbers_of_clauses(headers):
    clauses, columns = constants_of("server/filters/clauses.py"), constants_of("server/catalog/filter_columns.py")
    assumed = {
        "BTREE_AM_OID": columns.B_TREE,
        "BTORDER_PROC": columns.COMPARISON,
        "F_TIMESTAMP_CMP_TIMESTAMPTZ": clauses.TIMESTAMP_CMP_TIMESTAMPTZ,
        "IS_NOT_NULL": clauses.IS_NOT_NULL,
        "IS_TRUE": 0,
        "IS_NOT_TRUE": 1,
        "IS_FALSE": 2 * clauses.IS_FALSE,
        "IS_NOT_FALSE": 2 * clauses.IS_FALSE + 1,
        "IS_UNKNOWN": 2 * clauses.IS_UNKNOWN,
        "IS_NOT_UNKNOWN": 2 * clauses.IS_UNKNOWN + 1,
    }
    assert {name: headers.number(name) for name in assumed} == assumed
    tests = {"OVERLAP": steps.OVERLAPS, "CONTAINS": steps.CONTAINS, "CONTAINED": steps.IS_CONTAINED}
    assert {name: clauses.ARRAY_TESTS[headers.number(f"OID_ARRAY_{name}_OP")][0] for name in tests} == tests
    words = {"Less": steps.BELOW, "Equal": steps.EQUAL, "Greater": steps.ABOVE}
    for name in ("Less", "LessEqual", "Equal", "GreaterEqual", "Greater"):
        orders = sum(order for word, order in words.items() if word in name)
        assert clauses.ORDERS_BY_STRATEGY[headers.number(f"BT{name}StrategyNumber")] == orders


def test_the_name_in_a_folders_entry(tmp_path):
    (tmp_path / "queued").touch()
    libc = ctypes.CDLL(None)
    libc.opendir.restype = libc.readdir.restype = ctypes.c_void_p
    folder = ctypes.c_void_p(libc.opendir(os.fsencode(tmp_path)))
    names = {ctypes.string_at(entry + offsets.ENTRY_NAME) for entry in iter(lambda: libc.readdir(folder), None)}
    libc.closedir(folder)
    assert names == {b".", b"..", b"queued"}
