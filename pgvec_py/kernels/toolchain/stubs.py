"""Writes `runtime/signatures.pyi`, through which mypy checks each call of a kernel and each field of a struct.

It reads the kernels' source and compiles nothing. After changing a kernel's arguments or a struct's fields, run
`python -m pgvec_py.kernels.toolchain.stubs`.
"""

import ast
from collections import Counter
from collections.abc import Iterator

from pgvec_py.kernels.toolchain.compile import PACKAGE, SOURCES

STUB = PACKAGE / "runtime" / "signatures.pyi"
NUMBERS = ("int", "float")
HEADING = """\
# The types of the compiled kernels and their structs. Do not edit: `python -m pgvec_py.kernels.toolchain.stubs`
# writes this file from the kernels' source.
# ruff: noqa
# fmt: off
from typing import Literal, overload

from pgvec_py.runtime.library import Struct
from pgvec_py.runtime.types import Buffer
"""


def _structs(module: ast.Module) -> list[ast.ClassDef]:
    classes = [node for node in module.body if isinstance(node, ast.ClassDef)]
    return [node for node in classes if "Struct" in map(ast.unparse, node.bases)]


def _kernels(module: ast.Module) -> list[ast.FunctionDef]:
    functions = [node for node in module.body if isinstance(node, ast.FunctionDef)]
    return [node for node in functions if "kernel" in map(ast.unparse, node.decorator_list)]


def _camel_case(name: str) -> str:
    return name.title().replace("_", "")


class _Library:
    """Spells the types of one kernel module."""

    def __init__(self, name: str, module: ast.Module, struct_counts: Counter[str]) -> None:
        self.name = name
        self.class_name = f"{_camel_case(name)}Library"
        self._module = module
        self._struct_counts = struct_counts

    def _type(self, annotation: ast.expr | None) -> str:
        if annotation is None:
            raise TypeError(f"a kernel of {self.name} lacks an annotation")
        name = ast.unparse(annotation)
        if name in NUMBERS:
            return name
        return self._struct_type(name) if name in self._struct_counts else "Buffer"

    def _struct_type(self, name: str) -> str:
        """Where several modules have a struct of one name, each means its own."""
        prefix = _camel_case(self.name) if self._struct_counts[name] > 1 else ""
        return f"{prefix}{name}Struct"

    def _struct_lines(self, struct: ast.ClassDef) -> Iterator[str]:
        declarations = [node for node in struct.body if isinstance(node, ast.AnnAssign)]
        fields = {ast.unparse(node.target): self._type(node.annotation) for node in declarations}
        yield f"class {self._struct_type(struct.name)}(Struct):"
        for name, kind in fields.items():
            if kind in NUMBERS:
                yield f"    {name}: {kind}"
            else:
                yield f"    {name}: int  # its address; only `set` keeps it alive"
            if kind == "Buffer":
                yield f"    {name}_length: int"
        keywords = ", ".join(f"{name}: {kind} = ..." for name, kind in fields.items())
        yield f"    def __init__(self, *, {keywords}) -> None: ..."
        yield f"    def set(self, *, {keywords}) -> None: ...  # type: ignore[override]"

    def _kernel_lines(self, kernel: ast.FunctionDef) -> Iterator[str]:
        arguments = []
        raw_arguments = []
        for argument in kernel.args.args:
            name = argument.arg
            kind = self._type(argument.annotation)
            arguments.append(f"{name}: {kind}")
            if kind == "Buffer":
                raw_arguments.append(f"{name}: int | bytes, {name}_length: int")
            else:
                raw_arguments.append(f"{name}: {kind if kind in NUMBERS else 'int'}")
        result = self._type(kernel.returns)
        yield f"class _{self.name}_{kernel.name}:"
        yield "    address: int"
        yield f"    def __call__({', '.join(['self', *arguments])}, /) -> {result}: ..."
        yield f"    def raw({', '.join(['self', *raw_arguments])}, /) -> {result}: ..."

    def lines(self) -> Iterator[str]:
        members = []
        for struct in _structs(self._module):
            yield from self._struct_lines(struct)
            members.append(f"    {struct.name}: type[{self._struct_type(struct.name)}]")
        for kernel in _kernels(self._module):
            yield from self._kernel_lines(kernel)
            members.append(f"    {kernel.name}: _{self.name}_{kernel.name}")
        yield f"class {self.class_name}:"
        yield from members


def stub_text() -> str:
    """Returns what the stub should hold for the kernels as they are now."""
    modules = {name: ast.parse(path.read_text()) for name, path in sorted(SOURCES.items())}
    struct_counts = Counter(struct.name for module in modules.values() for struct in _structs(module))
    libraries = [
        _Library(name, module, struct_counts)
        for name, module in modules.items()
        if _structs(module) or _kernels(module)
    ]
    lines = [HEADING]
    for library in libraries:
        lines += [*library.lines(), ""]
    for library in libraries:
        lines += ["@overload", f'def library(name: Literal["{library.name}"]) -> {library.class_name}: ...']
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    STUB.write_text(stub_text())
