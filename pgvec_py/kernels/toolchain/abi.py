"""How kernels are declared, and how their arguments cross from ctypes.

A kernel takes ints, floats, flat arrays and structs, and returns an int or a float. It cannot allocate or raise:
scratch space is passed in. Arrays carry their length, so NUMBA_BOUNDSCHECK=1 checks every access.
"""

# Numba annotates only some of its internals, which these checks would hold against this module.
# mypy: disable-error-code="attr-defined, no-untyped-call, type-arg, untyped-decorator"

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast, get_type_hints

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel.manager import DataModelManager
from numba.core.imputils import lower_getattr_generic, lower_setattr_generic
from numba.core.typing import Context as TypingContext
from numba.core.typing import Signature
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import intrinsic, models, register_model
from numba.np.arrayobj import populate_array
from numpy.typing import NDArray

I8 = NDArray[np.int8]
U8 = NDArray[np.uint8]
U16 = NDArray[np.uint16]
I32 = NDArray[np.int32]
U32 = NDArray[np.uint32]
I64 = NDArray[np.int64]
U64 = NDArray[np.uint64]
F32 = NDArray[np.float32]
F64 = NDArray[np.float64]

ELEMENTS: dict[object, types.Number] = {
    I8: types.int8,
    U8: types.uint8,
    U16: types.uint16,
    I32: types.int32,
    U32: types.uint32,
    I64: types.int64,
    U64: types.uint64,
    F32: types.float32,
    F64: types.float64,
}
WORD = ir.IntType(64)
OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
Lowering = tuple[Signature, Callable[..., ir.Value | None]]  # an operation's signature, and what generates its code
Function = TypeVar("Function", bound=Callable[..., Any])


def jit(function: Function) -> Function:
    """Declares a function that kernels call."""
    return cast(Function, njit(**OPTIONS)(function))


def inline(function: Function) -> Function:
    """Declares a function that is always inlined into its callers."""
    return cast(Function, njit(forceinline=True, **OPTIONS)(function))


def kernel(function: Function) -> Function:
    """Declares a function that the runtime calls. Its annotations are its signature."""
    compiled = jit(function)
    compiled.exported = True
    return compiled


class Struct:
    """Base of records that kernels share with the runtime, by reference. Annotations declare the fields."""


class StructType(types.Type):
    """Numba's type for a `Struct`, which kernels hold as its address."""

    def __init__(self, cls: type) -> None:
        self.fields: dict[str, tuple[int, types.Type]] = {}  # the place of each, in words, and its type
        words = 0
        for name, hint in get_type_hints(cls).items():
            self.fields[name] = words, numba_type(hint)
            words += 2 if hint in ELEMENTS else 1
        super().__init__(name=f"{cls.__module__.rpartition('.')[2]}_{cls.__name__}")


def numba_type(hint: type) -> types.Type:
    if hint in ELEMENTS:
        return types.Array(ELEMENTS[hint], 1, "C")
    return {int: types.int64, float: types.float64}.get(hint) or StructType(hint)


def describe(kind: types.Type) -> str:
    """Returns a type as the runtime's manifest spells it: an array is its item size."""
    if isinstance(kind, types.Array):
        return str(kind.dtype.bitwidth // 8)
    if isinstance(kind, StructType):
        return "struct"
    return "float" if kind == types.float64 else "int"


@register_model(StructType)
class _StructModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, kind: types.Type) -> None:
        super().__init__(manager, kind, WORD)


@infer_getattr
class _Fields(AttributeTemplate):
    key = StructType

    def generic_resolve(self, kind: StructType, name: str) -> types.Type | None:  # type: ignore[override]
        return kind.fields[name][1] if name in kind.fields else None


def _word(builder: ir.IRBuilder, address: ir.Value, number: int, kind: ir.Type) -> ir.Value:
    base = builder.inttoptr(address, WORD.as_pointer())
    return builder.bitcast(builder.gep(base, [WORD(number)]), kind.as_pointer())


def make_array(
    context: BaseContext, builder: ir.IRBuilder, kind: types.Array, address: ir.Value, length: ir.Value
) -> ir.Value:
    array = context.make_array(kind)(context, builder)
    size = WORD(kind.dtype.bitwidth // 8)
    data = builder.inttoptr(address, array.data.type)
    populate_array(array, data=data, shape=[length], strides=[size], itemsize=size, meminfo=None)
    return array._getvalue()


@lower_getattr_generic(StructType)
def _get(context: BaseContext, builder: ir.IRBuilder, struct: StructType, address: ir.Value, name: str) -> ir.Value:
    number, kind = struct.fields[name]
    if isinstance(kind, types.Array):
        start, length = (builder.load(_word(builder, address, number + i, WORD)) for i in (0, 1))
        return make_array(context, builder, kind, start, length)
    return builder.load(_word(builder, address, number, context.get_value_type(kind)))


@lower_setattr_generic(StructType)
def _set(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value], name: str
) -> None:
    number, kind = signature.args[0].fields[name]
    value = context.cast(builder, args[1], signature.args[1], kind)
    builder.store(value, _word(builder, args[0], number, value.type))


def primitive(typer: Callable[..., Lowering]) -> Callable[..., Any]:
    """Declares an operation written in LLVM IR. `typer` takes Numba types and returns (signature, code generator)."""
    return intrinsic(prefer_literal=True)(typer)


def struct_at(cls: type) -> Callable[..., Any]:
    """Makes the operation that views an address as a `cls`."""

    def typer(_: TypingContext, address: types.Integer) -> Lowering:
        return StructType(cls)(types.int64), lambda context, builder, signature, args: args[0]

    return primitive(typer)


@primitive
def address_of(_: TypingContext, array: types.Array) -> Lowering:
    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        return builder.ptrtoint(context.make_array(array)(context, builder, args[0]).data, WORD)

    return types.int64(array), generate


@primitive
def array_at(_: TypingContext, address: types.Integer, length: types.Integer, dtype: types.NumberClass) -> Lowering:
    kind = types.Array(dtype.dtype, 1, "C")
    return kind(types.int64, types.int64, dtype), lambda context, builder, _, args: make_array(
        context, builder, kind, args[0], args[1]
    )


@primitive
def call(_: TypingContext, address: types.Integer, first: StructType, second: StructType) -> Lowering:
    """Calls the kernel at `address`, which takes two structs and returns an int."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        function = builder.inttoptr(args[0], ir.FunctionType(WORD, [WORD, WORD]).as_pointer())
        result = builder.call(function, args[1:])
        with cgutils.if_unlikely(builder, builder.icmp_signed("==", result, WORD(-(2**63)))):
            context.call_conv.return_user_exc(builder, IndexError)
        return result

    return types.int64(types.int64, first, second), generate
