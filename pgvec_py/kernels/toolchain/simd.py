"""Vector registers for kernels: `load`, arithmetic operators, reductions and a few byte instructions.

Everything is plain LLVM vector code but for the byte instructions, which are named only where the target has
them: an unsupported intrinsic aborts the process.
"""

# Numba annotates only some of its internals, which these checks would hold against this module.
# mypy: disable-error-code="attr-defined, no-untyped-call, type-arg"

import operator
import os
from collections.abc import Callable, Sequence
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel.manager import DataModelManager
from numba.core.typing import Context as TypingContext
from numba.core.typing import Signature
from numba.extending import models, overload, register_model

from pgvec_py.kernels.toolchain.abi import OPTIONS, WORD, Lowering, make_array, primitive

_FLAGS = os.environ.get("PGVEC_INTRINSICS", "").split()
BYTES = 64 if "avx512_vnni" in _FLAGS else 32  # of a register
LANES = BYTES // 4
SHORT = ir.IntType(16)
INT = ir.IntType(32)


class Vector(types.Type):
    """Numba's type for a vector register of `lanes` numbers."""

    def __init__(self, element: types.Type, lanes: int) -> None:
        self.element = element
        self.lanes = lanes
        self.real = isinstance(element, types.Float)
        self.suffix = f"v{lanes}{'f' if self.real else 'i'}{element.bitwidth}"
        super().__init__(name=f"{element}x{lanes}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.element).get_value_type(), kind.lanes))


def _call(builder: ir.IRBuilder, name: str, result: ir.Type, *args: ir.Value, **flags: tuple[str, ...]) -> ir.Value:
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, [a.type for a in args]), name)
    return builder.call(function, args, **flags)


def _pick(builder: ir.IRBuilder, value: ir.Value, lanes: Sequence[int], other: ir.Value | None = None) -> ir.Value:
    """Gathers these lanes of `value`, followed by `other`, into a new vector."""
    mask = ir.Constant(ir.VectorType(INT, len(lanes)), list(lanes))
    return builder.shuffle_vector(value, value if other is None else other, mask)


def _spread(builder: ir.IRBuilder, value: ir.Value, lanes: int) -> ir.Value:
    first = builder.insert_element(ir.Constant(ir.VectorType(value.type, lanes), None), value, INT(0))
    return _pick(builder, first, [0] * lanes)


def _pointer(
    context: BaseContext, builder: ir.IRBuilder, kind: types.Array, value: ir.Value, index: ir.Value, vector: Vector
) -> ir.Value:
    array = context.make_array(kind)(context, builder, value)
    if context.enable_boundscheck:
        for end in (index, builder.add(index, WORD(vector.lanes - 1))):
            cgutils.do_boundscheck(context, builder, end, array.nitems)
    return builder.bitcast(builder.gep(array.data, [index]), context.get_value_type(vector).as_pointer())


@primitive
def load(_: TypingContext, array: types.Array, index: types.Integer, lanes: types.IntegerLiteral) -> Lowering:
    """Loads array[index : index + lanes] into a vector. `lanes` is a constant."""
    vector = Vector(array.dtype, lanes.literal_value)
    return vector(array, types.int64, lanes), lambda context, builder, _, args: builder.load(
        _pointer(context, builder, array, args[0], args[1], vector), align=1
    )


@primitive
def store(_: TypingContext, array: types.Array, index: types.Integer, vector: Vector) -> Lowering:
    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]) -> None:
        builder.store(args[2], _pointer(context, builder, array, args[0], args[1], vector), align=1)

    return types.void(array, types.int64, vector), generate


@primitive
def splat(_: TypingContext, value: types.Number, lanes: types.IntegerLiteral) -> Lowering:
    """Makes a vector that has `value` in every lane."""
    vector = Vector(types.unliteral(value), lanes.literal_value)
    return vector(vector.element, lanes), lambda context, builder, _, args: _spread(builder, args[0], vector.lanes)


@primitive
def convert(_: TypingContext, vector: Vector, dtype: types.NumberClass) -> Lowering:
    """Each lane as `dtype`. Floats round to the nearest integer."""
    result = Vector(dtype.dtype, vector.lanes)

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        value = args[0]
        to = context.get_value_type(result)
        if vector.real:
            rounded = _call(builder, f"llvm.rint.{vector.suffix}", value.type, value)
            whole = builder.fptosi(rounded, ir.VectorType(INT, vector.lanes))
            return whole if whole.type == to else builder.trunc(whole, to)
        if result.real:
            return (builder.sitofp if vector.element.signed else builder.uitofp)(value, to)
        if result.element.bitwidth < vector.element.bitwidth:
            return builder.trunc(value, to)
        return (builder.sext if vector.element.signed else builder.zext)(value, to)

    return result(vector, dtype), generate


@primitive
def reinterpret(_: TypingContext, vector: Vector, dtype: types.NumberClass) -> Lowering:
    """Returns the same bits as lanes of `dtype`."""
    result = Vector(dtype.dtype, vector.lanes * vector.element.bitwidth // dtype.dtype.bitwidth)
    return result(vector, dtype), lambda context, builder, _, args: builder.bitcast(
        args[0], context.get_value_type(result)
    )


@primitive
def view(_: TypingContext, array: types.Array, dtype: types.NumberClass) -> Lowering:
    """Returns the same memory as an array of `dtype`."""
    result = types.Array(dtype.dtype, 1, "C")

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        given = context.make_array(array)(context, builder, args[0])
        length = builder.udiv(builder.mul(given.nitems, WORD(array.dtype.bitwidth)), WORD(dtype.dtype.bitwidth))
        return make_array(context, builder, result, builder.ptrtoint(given.data, WORD), length)

    return result(array, dtype), generate


@primitive
def bits_as(_: TypingContext, value: types.Number, dtype: types.NumberClass) -> Lowering:
    """Returns the bits of a scalar as another type of the same size."""
    return dtype.dtype(value, dtype), lambda context, builder, _, args: builder.bitcast(
        args[0], context.get_value_type(dtype.dtype)
    )


def _define(operators: tuple[Callable[..., object], ...], for_floats: str, for_ints: str) -> None:
    """Gives vectors an operator, as the IR instruction of one of these names. A scalar goes to every lane."""

    @primitive
    def apply(_: TypingContext, left: Vector, right: Vector | types.Number) -> Lowering:
        def generate(
            context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
        ) -> ir.Value:
            other = args[1]
            if not isinstance(right, Vector):
                other = _spread(builder, context.cast(builder, other, right, left.element), left.lanes)
            if left.real:
                return getattr(builder, for_floats)(args[0], other, flags=("contract",))
            return getattr(builder, for_ints)(args[0], other)

        return left(left, right), generate

    for name in operators:
        overload(name, jit_options=cast(Any, OPTIONS | {"forceinline": True}))(
            lambda left, right: (lambda left, right: apply(left, right)) if isinstance(left, Vector) else None
        )


_define((operator.add, operator.iadd), "fadd", "add")
_define((operator.sub, operator.isub), "fsub", "sub")
_define((operator.mul,), "fmul", "mul")
_define((operator.and_,), "", "and_")
_define((operator.rshift,), "", "lshr")
_define((operator.lshift,), "", "shl")


@primitive
def absolute(_: TypingContext, vector: Vector) -> Lowering:
    return vector(vector), lambda context, builder, _, args: _call(
        builder, f"llvm.fabs.{vector.suffix}", args[0].type, args[0]
    )


def _compare(builder: ir.IRBuilder, kind: Vector, relation: str, args: Sequence[ir.Value]) -> ir.Value:
    return (builder.fcmp_ordered if kind.real else builder.icmp_signed)(relation, *args)


@primitive
def maximum(_: TypingContext, left: Vector, right: Vector) -> Lowering:
    return left(left, right), lambda _, builder, __, args: builder.select(_compare(builder, left, ">", args), *args)


@primitive
def minimum(_: TypingContext, left: Vector, right: Vector) -> Lowering:
    return left(left, right), lambda _, builder, __, args: builder.select(_compare(builder, left, "<", args), *args)


@primitive
def largest(_: TypingContext, vector: Vector) -> Lowering:
    return vector.element(vector), lambda context, builder, _, args: _call(
        builder, f"llvm.vector.reduce.fmax.{vector.suffix}", args[0].type.element, args[0], fastmath=("nnan",)
    )


@primitive
def total(_: TypingContext, vector: Vector) -> Lowering:
    """Returns the sum of the lanes, always in the same order."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        value = args[0]
        add = builder.fadd if vector.real else builder.add
        while (half := value.type.count // 2) > 0:
            value = add(_pick(builder, value, range(half)), _pick(builder, value, range(half, 2 * half)))
        return builder.extract_element(value, INT(0))

    return vector.element(vector), generate


def _pairwise(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    """x86's horizontal add: in each four lanes, the sums of a's two pairs and then of b's."""
    count = a.type.count
    evens = [base + lane for base in range(0, count, 4) for lane in (0, 2, count, count + 2)]
    return builder.add(_pick(builder, a, evens, b), _pick(builder, a, [lane + 1 for lane in evens], b))


@primitive
def totals(_: TypingContext, a: Vector, b: Vector, c: Vector, d: Vector) -> Lowering:
    """Returns the `total` of each of four integer vectors."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        value = _pairwise(builder, _pairwise(builder, *args[:2]), _pairwise(builder, *args[2:]))
        while (half := value.type.count // 2) >= 4:
            value = builder.add(_pick(builder, value, range(half)), _pick(builder, value, range(half, 2 * half)))
        return value

    return Vector(a.element, 4)(a, b, c, d), generate


@primitive
def unzip(_: TypingContext, a: Vector, b: Vector, c: Vector, d: Vector) -> Lowering:
    """Returns the first lanes of four pairs, and their second lanes."""
    result = types.UniTuple(Vector(a.element, 4), 2)

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        low = _pick(builder, args[0], range(4), args[1])
        high = _pick(builder, args[2], range(4), args[3])
        return context.make_tuple(builder, result, [_pick(builder, low, range(lane, 8, 2), high) for lane in (0, 1)])

    return result(a, b, c, d), generate


@primitive
def transpose(_: TypingContext, array: types.Array, start: types.Integer, step: types.Integer) -> Lowering:
    """Returns the eight columns of the square whose rows of eight begin at `start` and are `step` apart."""
    vector = Vector(array.dtype, 8)
    result = types.UniTuple(vector, 8)

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        places = [builder.add(args[1], builder.mul(args[2], WORD(i))) for i in range(8)]
        rows = [builder.load(_pointer(context, builder, array, args[0], i, vector), align=1) for i in places]
        for bit in (1, 2, 4):  # swaps this bit between the numbers of the row and of the lane
            rows = [
                _pick(
                    builder, rows[i & ~bit], [(j & ~bit | i & bit) + 8 * (j & bit > 0) for j in range(8)], rows[i | bit]
                )
                for i in range(8)
            ]
        return context.make_tuple(builder, result, rows)

    return result(array, types.int64, types.int64), generate


@primitive
def fold(_: TypingContext, vector: Vector) -> Lowering:
    """Returns the lower half of an integer vector plus the upper half."""
    half = vector.lanes // 2
    return Vector(vector.element, half)(vector), lambda context, builder, _, args: builder.add(
        _pick(builder, args[0], range(half)), _pick(builder, args[0], range(half, 2 * half))
    )


@primitive
def swap_lanes(_: TypingContext, vector: Vector, distance: types.IntegerLiteral) -> Lowering:
    """Lane i takes lane i ^ distance; `distance` is a constant."""
    lanes = [i ^ distance.literal_value for i in range(vector.lanes)]
    return vector(vector, distance), lambda context, builder, _, args: _pick(builder, args[0], lanes)


@primitive
def less(_: TypingContext, left: Vector, right: Vector) -> Lowering:
    """Returns an int whose bit i is set where left[i] < right[i]."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        return builder.zext(builder.bitcast(_compare(builder, left, "<", args), ir.IntType(left.lanes)), WORD)

    return types.int64(left, right), generate


def _add_neighbours(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    return builder.add(*(_pick(builder, value, range(odd, value.type.count, 2)) for odd in (0, 1)))


def _pair_products(builder: ir.IRBuilder, codes: ir.Value, query: ir.Value) -> ir.Value:
    if "avx2" in _FLAGS:
        return _call(builder, "llvm.x86.avx2.pmadd.ub.sw", ir.VectorType(SHORT, 16), codes, query)
    wide = ir.VectorType(SHORT, 32)
    return _add_neighbours(builder, builder.mul(builder.zext(codes, wide), builder.sext(query, wide)))


def _widen(builder: ir.IRBuilder, pairs: ir.Value) -> ir.Value:
    if "avx2" in _FLAGS:
        return _call(builder, "llvm.x86.avx2.pmadd.wd", ir.VectorType(INT, 8), pairs, _spread(builder, SHORT(1), 16))
    return _add_neighbours(builder, builder.sext(pairs, ir.VectorType(INT, 16)))


@primitive
def dot_pairs(_: TypingContext, sums: Vector, codes: Vector, query: Vector) -> Lowering:
    """`sums` (16 of int16, which wrap) plus the products of 32 codes below 128 with 32 signed bytes, in pairs."""
    return sums(sums, codes, query), lambda context, builder, _, args: builder.add(
        args[0], _pair_products(builder, *args[1:])
    )


@primitive
def widen(_: TypingContext, vector: Vector) -> Lowering:
    """Returns the sums of 16 int16 in pairs, as int32."""
    return Vector(types.int32, 8)(vector), lambda context, builder, _, args: _widen(builder, args[0])


@primitive
def dot_bytes(_: TypingContext, sums: Vector, codes: Vector, query: Vector) -> Lowering:
    """`sums` (LANES of int32) plus the products of BYTES codes below 128 with BYTES signed bytes.

    Only the total over lanes is defined. Codes have seven bits because AVX2 saturates a pair of products at 32,767.
    """

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        if "avx512_vnni" in _FLAGS or "avx_vnni" in _FLAGS:
            return _call(builder, f"llvm.x86.avx512.vpdpbusd.{8 * BYTES}", args[0].type, *args)
        return builder.add(args[0], _widen(builder, _pair_products(builder, *args[1:])))

    return sums(sums, codes, query), generate


@primitive
def look_up(_: TypingContext, tables: Vector, nibbles: Vector) -> Lowering:
    """Two tables of 16 bytes side by side: each half of the 32 `nibbles` indexes its own half of `tables`."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        if "avx2" in _FLAGS:
            return _call(builder, "llvm.x86.avx2.pshuf.b", args[0].type, *args)
        result = args[0]
        for lane in range(32):
            index = builder.add(builder.extract_element(args[1], INT(lane)), ir.IntType(8)(lane & 16))
            result = builder.insert_element(result, builder.extract_element(args[0], index), INT(lane))
        return result

    return tables(tables, nibbles), generate


@primitive
def prefetch(_: TypingContext, array: types.Array, index: types.Integer) -> Lowering:
    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]) -> None:
        item = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
        _call(
            builder, "llvm.prefetch.p0", ir.VoidType(), builder.bitcast(item, cgutils.voidptr_t), *map(INT, (0, 3, 1))
        )

    return types.void(array, types.int64), generate


@primitive
def popcount(_: TypingContext, word: types.Integer) -> Lowering:
    return types.int64(types.int64), lambda context, builder, _, args: builder.ctpop(args[0])


@primitive
def lowest_bit(_: TypingContext, word: types.Integer) -> Lowering:
    """Returns the position of the lowest set bit."""
    return types.int64(types.int64), lambda context, builder, _, args: builder.cttz(args[0], ir.IntType(1)(0))


@primitive
def move(
    _: TypingContext,
    target: types.Array,
    to: types.Integer,
    source: types.Array,
    start: types.Integer,
    count: types.Integer,
) -> Lowering:
    """Copies `count` items from source[start:] to target[to:], which may overlap."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]) -> None:
        places = []
        for kind, value, index in ((target, *args[:2]), (source, *args[2:4])):
            array = context.make_array(kind)(context, builder, value)
            if context.enable_boundscheck:
                cgutils.do_boundscheck(
                    context, builder, builder.add(index, args[4]), builder.add(array.nitems, WORD(1))
                )
            places.append(builder.gep(array.data, [index]))
        cgutils.raw_memmove(builder, places[0], places[1], args[4], WORD(target.dtype.bitwidth // 8))

    return types.void(target, types.int64, source, types.int64, types.int64), generate
