"""Hashes features. Stored vectors depend on every bit of these hashes, so they can never change."""

import numpy as np

from pgvec_py.kernels.toolchain.abi import U8, inline, jit

WORD = 0xFFFFFFFF
GOLDEN = 0x9E3779B97F4A7C15 - 2**64  # 64-bit constants are signed, since Numba adds a signed and an unsigned as floats


@inline
def _shifted(value: int, bits: int) -> int:
    """Returns `value` XOR its own logical shift to the right."""
    return value ^ ((value >> bits) & ((1 << (64 - bits)) - 1))


@inline
def _times(a: int, b: int) -> int:
    return int(np.int64(np.uint64(a) * np.uint64(b)))  # unsigned, where overflow is defined


@inline
def plus(a: int, b: int, times: int) -> int:
    """Returns a + b * times, modulo 2^64."""
    return int(np.int64(np.uint64(a) + np.uint64(b) * np.uint64(times)))


@inline
def little_endian(data: U8, start: int, size: int) -> int:
    value = 0
    for i in range(size):
        value |= np.int64(data[start + i]) << (8 * i)  # type: ignore[assignment]
    return value


@inline
def splitmix64(value: int) -> int:
    value = _times(_shifted(plus(value, GOLDEN, 1), 30), 0xBF58476D1CE4E5B9 - 2**64)
    return _shifted(_times(_shifted(value, 27), 0x94D049BB133111EB - 2**64), 31)


@inline
def _stir(value: int) -> int:
    return _shifted(_times(_shifted(value, 23), 0x2127599BF4325C37), 47)


@inline
def fasthash64(data: U8, start: int, size: int, seed: int) -> int:
    factor = 0x880355F21E6D1965 - 2**64
    state = seed ^ _times(size, factor)
    for at in range(0, size, 8):
        state = _times(state ^ _stir(little_endian(data, start + at, min(8, size - at))), factor)
    return _stir(state)


@inline
def _rotated(value: int, bits: int) -> int:
    return (value << bits | value >> (32 - bits)) & WORD


@jit
def murmur3(data: U8, start: int, size: int) -> int:
    """Returns MurmurHash3, in the x86 32-bit variant with seed 0, as a signed number."""
    state = 0
    for at in range(0, size, 4):
        word = _times(little_endian(data, start + at, min(4, size - at)), 0xCC9E2D51) & WORD
        state ^= _times(_rotated(word, 15), 0x1B873593) & WORD
        if at + 4 <= size:
            state = (_rotated(state, 13) * 5 + 0xE6546B64) & WORD
    state = _times(_shifted(state ^ size, 16), 0x85EBCA6B) & WORD
    state = _shifted(_times(_shifted(state, 13), 0xC2B2AE35) & WORD, 16)
    return state - (state >> 31 << 32)


@inline
def remainder(value: int, divisor: int) -> int:
    """Returns the remainder of a division of `value`, which is read as unsigned."""
    return int(np.int64(np.uint64(value) % np.uint64(divisor)))


@inline
def home(value: int, slots: int) -> int:
    """Returns where a hash belongs in an open-addressed table of fewer than 2^32 slots."""
    return ((value & 0x7FFFFFFF) * slots) >> 31
