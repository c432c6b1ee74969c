"""Loads compiled kernels: `library("rows").mark(...)` calls one; `library("layout").Part(...)` makes a struct.

A library's manifest gives the kind of each argument and field: "int", "float", "struct", or for an array its item
size in digits. mypy checks calls against `signatures.pyi`, which `kernels.toolchain.stubs` writes.
"""

from __future__ import annotations

import _thread
import ctypes
import os

from pgvec_py.core import jsontext
from pgvec_py.core.errors import NOT_READY, PgvecError
from pgvec_py.runtime.memory import locate

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any, Self

    from pgvec_py.kernels.toolchain.unlinked import ObjectFile
    from pgvec_py.runtime.types import Field

FOLDER = os.path.join(os.path.dirname(os.path.dirname(__file__)), "compiled")
FAILED = -(2**63)  # what a kernel returns when a bounds check fails
# Two threads that each linked an object file would free the code that the other is running.
_loading = _thread.allocate_lock()
_libraries: dict[str, Library] = {}


def _c_types(kind: str) -> tuple[type[ctypes.c_void_p | ctypes.c_int64 | ctypes.c_double], ...]:
    """Returns the C types that carry one argument or field. An array is an address and a length."""
    if kind.isdigit():
        return ctypes.c_void_p, ctypes.c_int64
    return (ctypes.c_double if kind == "float" else ctypes.c_int64,)


class Struct(ctypes.Structure):
    """A record that Python and kernels both read and write.

    Numbers are plain attributes. Arrays and other structs go through `set`, which keeps them alive in `held`.
    """

    kinds: dict[str, str]

    def __init__(self, **values: Field) -> None:
        self.held: dict[str, Any] = {}
        self.address = ctypes.addressof(self)
        self.set(**values)

    @classmethod
    def from_fields(cls, fields: Mapping[str, Field]) -> Self:
        """Makes a struct from fields whose names are known only at run time. An unknown name is a KeyError."""
        return cls(**fields)

    def copy(self) -> Self:
        """Returns another struct with the same values, which shares their arrays."""
        twin = type(self).from_buffer_copy(self)
        twin.held = self.held.copy()
        twin.address = ctypes.addressof(twin)
        return twin

    def set_fields(self, fields: Mapping[str, Field]) -> None:
        """Sets fields whose names are known only at run time."""
        self.set(**fields)

    def set(self, **values: Any) -> None:
        for name, value in values.items():
            kind = self.kinds[name]
            if kind == "struct":
                self.held[name] = value
                value = value.address
            elif kind.isdigit():
                self.held[name] = value
                value, size = locate(value)
                setattr(self, f"{name}_length", size // int(kind))
            setattr(self, name, value)


class Kernel:
    """A compiled function. It takes numbers, structs and contiguous buffers, and runs without the GIL.

    `raw` is the same function with no conversions or checks: it takes addresses, and a length after each array's.
    """

    def __init__(self, address: int, kinds: list[str]) -> None:
        self.address = address
        self._kinds = kinds[:-1]
        arguments = [c_type for kind in self._kinds for c_type in _c_types(kind)]
        self.raw = ctypes.CFUNCTYPE(*_c_types(kinds[-1]), *arguments)(address)

    def __call__(self, *args: Any) -> Any:
        flat: list[float | bytes] = []
        for kind, value in zip(self._kinds, args, strict=True):
            if kind.isdigit():
                address, size = (value, len(value)) if type(value) is bytes else locate(value)
                flat += address, size // int(kind)
            else:
                flat.append(value.address if kind == "struct" else value)
        result = self.raw(*flat)
        if result == FAILED:
            raise IndexError("a kernel went out of bounds")
        return result


class Library:
    """One compiled kernel module. Its kernels and structs are attributes, made when first used."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._path = os.path.join(FOLDER, name)
        self._in_server = os.path.exists(f"{self._path}.json")  # only an installation into a server compiles ahead
        if not self._in_server:
            from pgvec_py.kernels.toolchain.compile import for_this_machine

            self._path = str(for_this_machine(name) / name)
        with open(f"{self._path}.json", "rb") as file:
            self._manifest = jsontext.loads(file.read().decode())
        if not _libraries:
            _check_processor(self._manifest["needs"])
        self._structs: dict[str, type[Struct]] = {}
        self._code: ctypes.CDLL | ObjectFile | None = None

    def __getattr__(self, name: str) -> type[Struct] | Kernel:
        item: type[Struct] | Kernel
        if name in self._manifest["structs"]:
            item = self.struct_class(name)
        elif name in self._manifest["kernels"]:
            item = self.kernel(name)
        else:
            raise AttributeError(name)
        setattr(self, name, item)
        return item

    def struct_class(self, name: str) -> type[Struct]:
        if name not in self._structs:
            kinds = self._manifest["structs"][name]
            layout = [
                field
                for label, kind in kinds.items()
                for field in zip((label, f"{label}_length"), _c_types(kind), strict=False)
            ]
            self._structs[name] = type(name, (Struct,), {"_fields_": layout, "kinds": kinds})
        return self._structs[name]

    def kernel(self, name: str) -> Kernel:
        return Kernel(self._address(self._symbol(name)), self._manifest["kernels"][name])

    def _symbol(self, kernel: str) -> str:
        return f"pgvec_{self._name}_{kernel}"

    def _address(self, symbol: str) -> int:
        with _loading:
            if self._code is None:
                self._code = self._load()
        found = self._code[symbol]
        return found if isinstance(found, int) else ctypes.c_size_t.from_buffer(found).value

    def _load(self) -> ctypes.CDLL | ObjectFile:
        if self._in_server or os.path.exists(f"{self._path}.so"):
            return ctypes.CDLL(f"{self._path}.so")
        from pgvec_py.kernels.toolchain.unlinked import ObjectFile

        return ObjectFile(f"{self._path}.o", map(self._symbol, self._manifest["kernels"]))


def _check_processor(needs: list[str]) -> None:
    """Refuses kernels that this processor cannot run: an unknown instruction would take the whole server down."""
    if needs and os.path.exists("/proc/cpuinfo"):
        with open("/proc/cpuinfo", "rb", buffering=4096) as file:
            flags = next(line for line in file if line.startswith(b"flags")).decode().split()
        if missing := [flag for flag in needs if flag not in flags]:
            raise PgvecError(
                NOT_READY,
                f"the kernels were compiled for a processor with {', '.join(missing)}, which this one lacks",
                "Run `pgvec install` again on this machine.",
            )


def library_named(name: str) -> Library:
    """Returns a kernel module, loading it on first use. Call it as `library` where the name is a literal."""
    if name not in _libraries:
        _libraries.setdefault(name, Library(name))
    return _libraries[name]


if TYPE_CHECKING:
    from pgvec_py.runtime.signatures import library as library
else:
    library = library_named
