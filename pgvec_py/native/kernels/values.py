"""Packs values of any type into bytes, and reads them back as datums.

A packed value is a run of 64-bit words: the number of its elements, or NULL, and then each element. A scalar has one,
and an array all of its own. An element is NULL; or BY_VALUE and a datum; or a size and so many bytes, padded.
"""

from pgvec_py.kernels.toolchain.abi import inline, jit
from pgvec_py.native.kernels import externs as c
from pgvec_py.native.kernels import offsets as at
from pgvec_py.native.kernels.foreign import load, store, zeroed

NULL = -1
BY_VALUE = 0
WORD = 8
TWO_WORDS = 16  # `zeroed` takes only a plain constant
THREE_WORDS = 24
STRING_BYTES = 32  # more than a StringInfoData


@jit
def append_word(out: int, value: int) -> None:
    word = zeroed(WORD)
    store(word, 64, value)
    c.appendBinaryStringInfo(out, word, WORD)


@jit
def _append_element(out: int, datum: int, length: int, by_value: int) -> None:
    if by_value:
        append_word(out, BY_VALUE)
        append_word(out, datum)
        return
    whole = c.pg_detoast_datum(datum) if length == -1 else datum
    size = c.datumGetSize(whole, 0, length)
    append_word(out, size)
    c.appendBinaryStringInfo(out, whole, size)
    c.appendBinaryStringInfo(out, zeroed(WORD), -size % WORD)


@jit
def _append_value(out: int, datum: int, type_oid: int) -> None:
    element_type = c.get_base_element_type(type_oid)
    facts = zeroed(24)
    c.get_typlenbyvalalign(element_type or type_oid, facts, facts + 8, facts + 16)
    length = load(facts, 16)
    length -= (length >> 15) << 16  # it is signed
    by_value = load(facts + 8, 8)
    if not element_type:
        append_word(out, 1)
        _append_element(out, datum, length, by_value)
        return
    found = zeroed(24)  # the elements, which of them are NULL, and their number
    array = c.pg_detoast_datum(datum)
    c.deconstruct_array(array, element_type, length, by_value, load(facts + 16, 8), found, found + 8, found + 16)
    append_word(out, load(found + 16, 32))
    for i in range(load(found + 16, 32)):
        if load(load(found + 8, 64) + i, 8):
            append_word(out, NULL)
        else:
            _append_element(out, load(load(found, 64) + WORD * i, 64), length, by_value)


@jit
def pack_arguments(call: int) -> int:
    """Returns a bytea of the arguments of an SQL function's call."""
    out = zeroed(STRING_BYTES)
    c.pq_begintypsend(out)
    for i in range(load(call + at.ARGUMENT_COUNT, 16)):
        argument = call + at.FIRST_ARGUMENT + 2 * WORD * i
        if load(argument + WORD, 8):
            append_word(out, NULL)
        else:
            _append_value(out, load(argument, 64), c.get_fn_expr_argtype(load(call, 64), i))
    return c.pq_endtypsend(out)


@inline
def head(address: int) -> int:
    """Returns the first word of a packed value or element."""
    return int(load(address, 64))


@inline
def datum_at(element: int) -> int:
    return head(element + WORD) if head(element) == BY_VALUE else element + WORD


@inline
def after_element(element: int) -> int:
    size = head(element)
    return element + WORD + (0 if size == NULL else max(WORD, (size + WORD - 1) & -WORD))


@jit
def after_value(value: int) -> int:
    element = value + WORD
    for _ in range(head(value)):
        element = after_element(element)
    return element
