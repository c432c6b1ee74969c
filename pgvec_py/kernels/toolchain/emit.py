"""Turns one kernel module into an object file and its manifest. Run by `compile` in a process of its own."""

# Numba annotates only some of its internals, which these checks would hold against this module.
# mypy: disable-error-code="attr-defined, no-untyped-call"

import importlib
import json
import os
import sys
from pathlib import Path
from typing import Any, get_type_hints

import llvmlite.binding as llvm
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.compiler import CompileResult

from pgvec_py.kernels.toolchain import abi


def _entry_point(module: ir.Module, symbol: str, compiled: CompileResult) -> None:
    """Adds a C function that calls Numba's. An array is an address and a length; a failed check returns -2**63."""
    context = compiled.target_context
    signature = compiled.signature
    parts = [[abi.WORD] * 2 if isinstance(a, types.Array) else [context.get_value_type(a)] for a in signature.args]
    result = context.get_value_type(signature.return_type)
    function = ir.Function(module, ir.FunctionType(result, [p for part in parts for p in part]), symbol)
    builder = ir.IRBuilder(function.append_basic_block())
    given = iter(function.args)
    args = [
        abi.make_array(context, builder, a, next(given), next(given)) if isinstance(a, types.Array) else next(given)
        for a in signature.args
    ]
    inner = context.declare_function(module, compiled.fndesc)
    status, value = context.call_conv.call_function(builder, inner, signature.return_type, signature.args, args)
    with cgutils.if_unlikely(builder, status.is_error):
        builder.ret(result(-(2**63)))
    builder.ret(value)


def emit(dotted_name: str, folder: Path) -> None:
    source = importlib.import_module(dotted_name)
    name = dotted_name.rpartition(".")[2]
    manifest: dict[str, Any] = {"kernels": {}, "structs": {}}
    entries = ir.Module()
    bodies = []
    for label, item in vars(source).items():
        if getattr(item, "__module__", None) != source.__name__:
            continue
        if isinstance(item, type) and issubclass(item, abi.Struct):
            manifest["structs"][label] = {f: abi.describe(kind) for f, (_, kind) in abi.StructType(item).fields.items()}
        elif getattr(item, "exported", False):
            *args, result = map(abi.numba_type, get_type_hints(item.py_func).values())
            item.compile(result(*args))
            compiled = item.overloads[tuple(args)]
            _entry_point(entries, f"pgvec_{name}_{label}", compiled)
            bodies.append(llvm.parse_assembly(compiled.library.get_llvm_str()))
            manifest["kernels"][label] = [abi.describe(kind) for kind in (*args, result)]

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        os.environ["NUMBA_CPU_NAME"], os.environ["NUMBA_CPU_FEATURES"], 3, "pic", os.environ["PGVEC_CODE_MODEL"]
    )
    entries.triple = machine.triple
    entries.data_layout = str(machine.target_data)
    module = llvm.parse_assembly(str(entries))
    for body in bodies:
        for function in body.functions:
            if not function.is_declaration and function.linkage == llvm.Linkage.external:
                function.linkage = "weak_odr"
        module.link_in(body)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and not value.name.startswith(("pgvec_", "llvm.")):
            value.linkage = "internal"
    module.verify()
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(module, passes)
    (folder / f"{name}.o").write_bytes(machine.emit_object(module))
    manifest["needs"] = os.environ["PGVEC_NEEDS"].split()
    (folder / f"{name}.json").write_text(json.dumps(manifest))


if __name__ == "__main__":
    emit(sys.argv[1], Path(sys.argv[2]))
