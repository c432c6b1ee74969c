"""How kernels are declared, and how their arguments cross from ctypes.

A kernel takes ints, floats, flat arrays and structs, and returns an int or a float. It cannot allocate or raise:
scratch space is passed in. Arrays carry their length, so NUMBA_BOUNDSCHECK=1 checks every access.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast, get_type_hints

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.core.imputils import lower_getattr_generic, lower_setattr_generic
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

ELEMENTS: dict[Any, Any] = {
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
Function = TypeVar("Function", bound=Callable[..., Any])


def jit(function: Function) -> Function:
    """A function that kernels call."""
    return cast(Function, njit(**OPTIONS)(function))


def inline(function: Function) -> Function:
    """A function that is always inlined into its callers."""
    return cast(Function, njit(forceinline=True, **OPTIONS)(function))


def kernel(function: Function) -> Function:
    """A function that the runtime calls; its annotations are its signature."""
    compiled = jit(function)
    compiled.exported = True  # type: ignore[attr-defined]
    return compiled


class Struct:
    """Base of records that kernels share with the runtime, by reference. Annotations declare the fields."""


class StructType(types.Type):
    def __init__(self, cls: type) -> None:
        self.fields: dict[str, tuple[int, Any]] = {}
        words = 0
        for name, hint in get_type_hints(cls).items():
            self.fields[name] = words, numba_type(hint)
            words += 2 if hint in ELEMENTS else 1
        super().__init__(name=f"{cls.__module__.rpartition('.')[2]}_{cls.__name__}")


def numba_type(hint: Any) -> Any:
    if hint in ELEMENTS:
        return types.Array(ELEMENTS[hint], 1, "C")
    return {int: types.int64, float: types.float64}.get(hint) or StructType(hint)


def describe(kind: Any) -> str:
    """A type as the runtime's manifest spells it: an array is its item size."""
    if isinstance(kind, types.Array):
        return str(kind.dtype.bitwidth // 8)
    return "struct" if isinstance(kind, StructType) else "float" if kind == types.float64 else "int"


@register_model(StructType)
class _StructModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, WORD)


@infer_getattr
class _Fields(AttributeTemplate):
    key = StructType

    def generic_resolve(self, kind: StructType, name: str) -> Any:  # type: ignore[override]
        return kind.fields[name][1] if name in kind.fields else None


def _word(builder: Any, address: Any, number: int, kind: Any) -> Any:
    base = builder.inttoptr(address, WORD.as_pointer())
    return builder.bitcast(builder.gep(base, [WORD(number)]), kind.as_pointer())


def make_array(context: Any, builder: Any, kind: Any, address: Any, length: Any) -> Any:
    array = context.make_array(kind)(context, builder)
    size = WORD(kind.dtype.bitwidth // 8)
    data = builder.inttoptr(address, array.data.type)
    populate_array(array, data=data, shape=[length], strides=[size], itemsize=size, meminfo=None)
    return array._getvalue()


@lower_getattr_generic(StructType)
def _get(context: Any, builder: Any, struct: StructType, address: Any, name: str) -> Any:
    number, kind = struct.fields[name]
    if isinstance(kind, types.Array):
        start, length = (builder.load(_word(builder, address, number + i, WORD)) for i in (0, 1))
        return make_array(context, builder, kind, start, length)
    return builder.load(_word(builder, address, number, context.get_value_type(kind)))


@lower_setattr_generic(StructType)
def _set(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    number, kind = signature.args[0].fields[name]
    value = context.cast(builder, args[1], signature.args[1], kind)
    builder.store(value, _word(builder, args[0], number, value.type))


def primitive(typer: Callable[..., Any]) -> Any:
    """An operation written in LLVM IR. `typer` takes Numba types and returns (signature, code generator)."""
    return intrinsic(prefer_literal=True)(typer)


def struct_at(cls: type) -> Any:
    """Makes the operation that views an address as a `cls`."""

    def typer(_: Any, address: Any) -> Any:
        return StructType(cls)(types.int64), lambda context, builder, signature, args: args[0]

    return primitive(typer)


@primitive
def address_of(_: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(context.make_array(array)(context, builder, args[0]).data, WORD)

    return types.int64(array), generate


@primitive
def array_at(_: Any, address: Any, length: Any, dtype: Any) -> Any:
    kind = types.Array(dtype.dtype, 1, "C")
    return kind(types.int64, types.int64, dtype), lambda context, builder, _, args: make_array(
        context, builder, kind, args[0], args[1]
    )


@primitive
def call(_: Any, address: Any, first: Any, second: Any) -> Any:
    """Calls the kernel at `address`, which takes two structs and returns an int."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function = builder.inttoptr(args[0], ir.FunctionType(WORD, [WORD, WORD]).as_pointer())
        result = builder.call(function, args[1:])
        with cgutils.if_unlikely(builder, builder.icmp_signed("==", result, WORD(-(2**63)))):
            context.call_conv.return_user_exc(builder, IndexError)
        return result

    return types.int64(types.int64, first, second), generate
