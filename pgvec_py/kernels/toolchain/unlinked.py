"""Loads kernels in a client program on a machine with no linker. A server's are always linked."""

from collections.abc import Iterable

import llvmlite.binding as llvm


class ObjectFile:
    """The code of an object file, linked in memory. It stays there for as long as this object lives."""

    def __init__(self, path: str, symbols: Iterable[str]) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        builder = llvm.JITLibraryBuilder().add_object_file(path).add_current_process()
        for symbol in symbols:
            builder.export_symbol(symbol)
        self._engine = llvm.create_lljit_compiler()
        self._code = builder.link(self._engine, "kernels")

    def __getitem__(self, symbol: str) -> int:
        """Returns the address of a function."""
        return int(self._code[symbol])
