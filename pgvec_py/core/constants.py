"""The numbers on which Python and the kernels must agree. Editing this file recompiles the kernels."""

METRICS = ("l2", "cosine", "ip", "l1")  # a kernel takes a metric as its place here
L2, COSINE, IP, L1 = range(len(METRICS))

# What decoding a vector finds.
VALID = 0
ZERO_VECTOR = 1  # under cosine, where it has no direction
FAULTY = 2

# The bits of `Part.flags`.
NO_FINGER = 1
NO_CODES = 2  # for benchmarks: a graph is walked on float32
CALIBRATED = 4  # the effort comes from a calibration or serves one, and not from the user

MALFORMED = -(2**62)  # what reading records returns for a datum that holds none
TILE = 16  # the queries that a batch scan holds in one register

# PostgreSQL's arrays: the OIDs of element types, and what precedes the elements where there is one axis and no NULL.
FLOAT4 = 700
FLOAT8 = 701
DATUM_HEADER_BYTES = 20
