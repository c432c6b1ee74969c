"""The steps of a filter that is answered inside an index. It imports nothing.

A filter is a program for a stack of bitmaps, with a bit for each row. A step is STEP_WORDS numbers: what it does,
whether it is negated, a column, the orders that it accepts, and the oids of a comparison function and its collation.
As in SQL, a test may be unknown: a negated one gives the rows for which it is false.
"""

STEP_WORDS = 6

# These take the top of the stack.
AND, OR, COMPLEMENT = range(3)
# This pushes a bitmap.
IS_NULL = 3
# These do too, and each takes the next packed value.
CONSTANT = 4  # a boolean
COMPARES = 5  # the column, with any of the value's elements
ANY_ELEMENT = 6  # of an array column compares with the value
OVERLAPS = 7
CONTAINS = 8
IS_CONTAINED = 9

# The orders of a column's value against another.
BELOW = 1
EQUAL = 2
ABOVE = 4
