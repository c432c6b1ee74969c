"""Lets Numba code call C functions and reach raw memory. Every value, pointers included, is a 64-bit integer."""

# Numba annotates only some of its internals, which these checks would hold against this module.
# mypy: disable-error-code="attr-defined, no-untyped-call, type-arg"

from collections.abc import Callable, Sequence

import llvmlite.binding as llvm
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context as TypingContext
from numba.core.typing import Signature

from pgvec_py.kernels.toolchain.abi import WORD, Lowering, primitive

Values = Sequence[ir.Value]
BYTE = ir.IntType(8)
ANY_FUNCTION = ir.FunctionType(WORD, [], var_arg=True)  # Linux passes integers alike to fixed and variadic functions


def _promise(name: str) -> None:
    """Numba links what it compiles, and would abort at a symbol that only the server has."""
    if not llvm.address_of_symbol(name):
        llvm.add_symbol(name, 1)


def _call(builder: ir.IRBuilder, function: ir.Value, arguments: Values) -> ir.Value:
    return builder.call(function, [builder.zext(value, WORD) for value in arguments])


def function(name: str, bits: int = 64, *, returns_twice: bool = False) -> Callable[..., int]:
    """Declares a C function of integers and pointers, whose result has so many `bits`."""
    _promise(name)

    def typer(_: TypingContext, *arguments: types.Integer) -> Lowering:
        def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
            declared = cgutils.get_or_insert_function(builder.module, ANY_FUNCTION, name)
            if returns_twice:
                declared.attributes.add("returns_twice")
            return builder.and_(_call(builder, declared, cgutils.unpack_tuple(builder, args[0])), WORD((1 << bits) - 1))

        return types.int64(types.StarArgTuple.from_types(arguments)), generate

    return primitive(typer)


def symbol(name: str) -> Callable[[], int]:
    """Declares a C variable or function, and returns the operation that gives its address."""
    _promise(name)
    return _address_of_global(name, None)


def static(name: str, size: int) -> Callable[[], int]:
    """Declares `size` zeroed bytes that last for the process, and returns the operation that gives their address."""
    return _address_of_global(f"static_{name}", size)


def _address_of_global(name: str, size: int | None) -> Callable[[], int]:
    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        if name not in builder.module.globals:
            variable = ir.GlobalVariable(builder.module, ir.ArrayType(BYTE, size or 0), name)
            if size:
                variable.linkage = "linkonce_odr"  # so that all kernels share one
                variable.initializer = ir.Constant(variable.value_type, None)
                variable.align = 16
        return builder.ptrtoint(builder.module.globals[name], WORD)

    def typer(_: TypingContext) -> Lowering:
        return types.int64(), generate

    return primitive(typer)


@primitive
def call_at(_: TypingContext, *arguments: types.Integer) -> Lowering:
    """Calls the C function whose address is the first argument."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        address, *rest = cgutils.unpack_tuple(builder, args[0])
        return _call(builder, builder.inttoptr(address, ANY_FUNCTION.as_pointer()), rest)

    return types.int64(types.StarArgTuple.from_types(arguments)), generate


@primitive
def text(_: TypingContext, literal: types.StringLiteral) -> Lowering:
    """Returns the address of a constant as a C string."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        return builder.ptrtoint(context.insert_const_string(builder.module, literal.literal_value), WORD)

    return types.int64(literal), generate


@primitive
def zeroed(_: TypingContext, size: types.IntegerLiteral) -> Lowering:
    """Returns the address of zeroed bytes on the calling function's stack."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        words = ir.ArrayType(WORD, (size.literal_value + 7) // 8)
        return builder.ptrtoint(cgutils.alloca_once(builder, words, zfill=True), WORD)

    return types.int64(size), generate


@primitive
def load(_: TypingContext, address: types.Integer, bits: types.IntegerLiteral) -> Lowering:
    """Reads an unsigned integer of so many bits."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        return builder.zext(builder.load(builder.inttoptr(args[0], ir.IntType(bits.literal_value).as_pointer())), WORD)

    return types.int64(types.int64, bits), generate


@primitive
def store(_: TypingContext, address: types.Integer, bits: types.IntegerLiteral, value: types.Integer) -> Lowering:
    """Writes an integer of so many bits."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> None:
        kind = ir.IntType(bits.literal_value)
        builder.store(builder.trunc(args[2], kind), builder.inttoptr(args[0], kind.as_pointer()))

    return types.none(types.int64, bits, types.int64), generate
