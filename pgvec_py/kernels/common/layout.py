"""Declares the structs that every method shares.

The fields of `Segment`, and of each method's own struct, are filled from the stored arrays and values of the same
names, so those names are part of the stored format.
"""

from pgvec_py.kernels.toolchain.abi import F32, F64, I8, I32, I64, U8, Struct, struct_at

NIBBLES = 2  # the value of `Query.quantised` at which estimates come from the codes of four bits


class Segment(Struct):
    """Rows and their vectors. A node is a distinct vector; row i < nodes is the first row of node i."""

    dims: int
    nodes: int
    rows: int
    vectors: F32  # nodes x dims; of unit length under cosine
    extra_nodes: I32  # the node of each later row, ascending
    keys: I64  # by row: the key, or with text keys where it starts in key_text
    key_text: U8  # each key ends in a zero byte
    key_slots: I32  # open-addressed table of row + 1
    vector_slots: I32  # open-addressed table of node + 1, by vector; see `twins`
    stride: int  # bytes of a code; 0 where the segment has none
    codes: U8  # nodes x stride: 64 + (vector - centre) / scale, in 1..127
    factors: F32  # nodes x 2: the scale, and the squared length of the decoded code
    errors: F32  # by node: at least the distance between vector and decoded code
    centre: F32
    worst_error: float
    longest: float  # the greatest length of a decoded code
    # Codes of four bits, which a graph may have to walk on. In each 32 bytes, byte i holds dimensions i and i + 32.
    nibbles: U8  # nodes x stride / 2: 8 + (vector - centre) / step
    nibble_factors: F32  # nodes x 2: the scale at which the error is orthogonal to the vector, and its squared length
    nibble_error: float  # as a fraction of that length, for all but a few nodes


class Part(Struct):
    """The plan for searching one segment: which rows may be returned, by which method, and with what effort."""

    segment: Segment
    method: int  # address of the method's own struct
    search: int  # address of its kernel (query, part) -> 1, or 0 if it gave up and offered nothing; 0 to scan
    rows: I64  # a bit for each row that may be returned; empty if all may
    nodes: I64  # a bit for each node that has such a row
    eligible: int  # the number of those nodes
    want: int  # how many of the nearest to look for
    effort: int  # the effort to spend; with `contrasts`, the most, since a scan is quicker than more
    contrasts: F64  # ascending; empty for a fixed effort. See `effort`
    log_efforts: F64  # the logarithm of the effort at each
    cutoff_factor: float  # on the effort, where the cutoff gives the contrast
    least_fraction: float  # of its effort, which it spends even where the hits of other segments lie nearer
    flags: int  # see `core.constants`


class Query(Struct):
    """One thread's query, its results so far and its scratch space."""

    metric: int
    vector: F32
    hidden: int  # a node to treat as absent, so that a stored vector can stand in for a real query; else -1

    # The vector, coded for the segment being searched; see `codes.encode_query`.
    quantised: int  # 0, 1, or NIBBLES to estimate from those
    centred: F32
    code: I8
    scale: float
    offset: int
    bias: float
    weight: float
    error: float
    length: float

    # What is known of the segment being searched.
    twin: int  # the node that has the query's own vector, which was offered first; else -1
    mean_score: float
    contrast_unit: float

    # A max-heap of the k best rows. With text keys, a key is the address of its text.
    k: int
    count: int
    distances: F64
    keys: I64
    text_keys: int
    cutoff: float  # no row with a greater `distance.score` can enter
    max_distance: float
    after_distance: float  # -inf on a first page
    after_key: int
    has_after_key: int
    skipped: int  # rows that belong to earlier pages
    own_key: int  # left out, if has_own_key
    has_own_key: int

    scored: int  # distances computed, estimated or exact
    last_effort: float  # of the walk that has just ended
    effort: int  # that the first part's search settled on
    scans: int  # parts that were scanned in full

    # Scratch. The first three have room for every node of the largest segment, and `visited` is all zero between uses.
    visited: I64
    touched: I32
    beam: I64
    estimates: F32
    tables: U8


part_at = struct_at(Part)
query_at = struct_at(Query)
