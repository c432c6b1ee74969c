# The types of the compiled kernels and their structs. Do not edit: `python -m pgvec_py.kernels.toolchain.stubs`
# writes this file from the kernels' source.
# ruff: noqa
# fmt: off
from typing import Literal, overload

from pgvec_py.runtime.library import Struct
from pgvec_py.runtime.types import Buffer

class ForestStruct(Struct):
    trees: int
    cells: int  # its address; only `set` keeps it alive
    cells_length: int
    planes: int  # its address; only `set` keeps it alive
    candidates: int  # its address; only `set` keeps it alive
    def __init__(self, *, trees: int = ..., cells: Buffer = ..., planes: PlanesStruct = ..., candidates: CandidatesStruct = ...) -> None: ...
    def set(self, *, trees: int = ..., cells: Buffer = ..., planes: PlanesStruct = ..., candidates: CandidatesStruct = ...) -> None: ...  # type: ignore[override]
class _annoy_search:
    address: int
    def __call__(self, q: QueryStruct, part: PartStruct, /) -> int: ...
    def raw(self, q: int, part: int, /) -> int: ...
class _annoy_split_all:
    address: int
    def __call__(self, q: QueryStruct, segment: SegmentStruct, order: Buffer, ranges: Buffer, seed: int, middles: Buffer, normals: Buffer, levels: Buffer, /) -> int: ...
    def raw(self, q: int, segment: int, order: int | bytes, order_length: int, ranges: int | bytes, ranges_length: int, seed: int, middles: int | bytes, middles_length: int, normals: int | bytes, normals_length: int, levels: int | bytes, levels_length: int, /) -> int: ...
class AnnoyLibrary:
    Forest: type[ForestStruct]
    search: _annoy_search
    split_all: _annoy_split_all

class _arrange_encode:
    address: int
    def __call__(self, q: QueryStruct, vectors: Buffer, centre: Buffer, stride: int, codes: Buffer, factors: Buffer, errors: Buffer, /) -> int: ...
    def raw(self, q: int, vectors: int | bytes, vectors_length: int, centre: int | bytes, centre_length: int, stride: int, codes: int | bytes, codes_length: int, factors: int | bytes, factors_length: int, errors: int | bytes, errors_length: int, /) -> int: ...
class _arrange_encode_nibbles:
    address: int
    def __call__(self, q: QueryStruct, segment: SegmentStruct, start: int, nibbles: Buffer, factors: Buffer, errors: Buffer, /) -> int: ...
    def raw(self, q: int, segment: int, start: int, nibbles: int | bytes, nibbles_length: int, factors: int | bytes, factors_length: int, errors: int | bytes, errors_length: int, /) -> int: ...
class _arrange_nearest_pivots:
    address: int
    def __call__(self, q: QueryStruct, segment: SegmentStruct, nodes: Buffer, pivots: Buffer, nearest: Buffer, /) -> int: ...
    def raw(self, q: int, segment: int, nodes: int | bytes, nodes_length: int, pivots: int | bytes, pivots_length: int, nearest: int | bytes, nearest_length: int, /) -> int: ...
class ArrangeLibrary:
    encode: _arrange_encode
    encode_nibbles: _arrange_encode_nibbles
    nearest_pivots: _arrange_nearest_pivots

class BalltreeTreeStruct(Struct):
    cells: int  # its address; only `set` keeps it alive
    cells_length: int
    centres: int  # its address; only `set` keeps it alive
    centres_length: int
    radii: int  # its address; only `set` keeps it alive
    radii_length: int
    def __init__(self, *, cells: Buffer = ..., centres: Buffer = ..., radii: Buffer = ...) -> None: ...
    def set(self, *, cells: Buffer = ..., centres: Buffer = ..., radii: Buffer = ...) -> None: ...  # type: ignore[override]
class _balltree_search:
    address: int
    def __call__(self, q: QueryStruct, part: PartStruct, /) -> int: ...
    def raw(self, q: int, part: int, /) -> int: ...
class BalltreeLibrary:
    Tree: type[BalltreeTreeStruct]
    search: _balltree_search

class BallsStruct(Struct):
    count: int
    centres: int  # its address; only `set` keeps it alive
    centres_length: int
    radii: int  # its address; only `set` keeps it alive
    radii_length: int
    children: int  # its address; only `set` keeps it alive
    children_length: int
    sizes: int  # its address; only `set` keeps it alive
    sizes_length: int
    heads: int  # its address; only `set` keeps it alive
    heads_length: int
    links: int  # its address; only `set` keeps it alive
    links_length: int
    costs: int  # its address; only `set` keeps it alive
    costs_length: int
    def __init__(self, *, count: int = ..., centres: Buffer = ..., radii: Buffer = ..., children: Buffer = ..., sizes: Buffer = ..., heads: Buffer = ..., links: Buffer = ..., costs: Buffer = ...) -> None: ...
    def set(self, *, count: int = ..., centres: Buffer = ..., radii: Buffer = ..., children: Buffer = ..., sizes: Buffer = ..., heads: Buffer = ..., links: Buffer = ..., costs: Buffer = ...) -> None: ...  # type: ignore[override]
class _balltree_build_measure:
    address: int
    def __call__(self, q: QueryStruct, vectors: Buffer, order: Buffer, pieces: Buffer, centres: Buffer, out: Buffer, /) -> int: ...
    def raw(self, q: int, vectors: int | bytes, vectors_length: int, order: int | bytes, order_length: int, pieces: int | bytes, pieces_length: int, centres: int | bytes, centres_length: int, out: int | bytes, out_length: int, /) -> int: ...
class _balltree_build_insert:
    address: int
    def __call__(self, q: QueryStruct, vectors: Buffer, balls: BallsStruct, points: Buffer, capacity: int, deepest: int, leaves: Buffer, /) -> int: ...
    def raw(self, q: int, vectors: int | bytes, vectors_length: int, balls: int, points: int | bytes, points_length: int, capacity: int, deepest: int, leaves: int | bytes, leaves_length: int, /) -> int: ...
class _balltree_build_join:
    address: int
    def __call__(self, q: QueryStruct, balls: BallsStruct, steps: int, /) -> int: ...
    def raw(self, q: int, balls: int, steps: int, /) -> int: ...
class BalltreeBuildLibrary:
    Balls: type[BallsStruct]
    measure: _balltree_build_measure
    insert: _balltree_build_insert
    join: _balltree_build_join

class BatchScanStruct(Struct):
    queries: int  # its address; only `set` keeps it alive
    queries_length: int
    lanes: int  # its address; only `set` keeps it alive
    lanes_length: int
    starts: int  # its address; only `set` keeps it alive
    starts_length: int
    scales: int  # its address; only `set` keeps it alive
    scales_length: int
    biases: int  # its address; only `set` keeps it alive
    biases_length: int
    limits: int  # its address; only `set` keeps it alive
    limits_length: int
    def __init__(self, *, queries: Buffer = ..., lanes: Buffer = ..., starts: Buffer = ..., scales: Buffer = ..., biases: Buffer = ..., limits: Buffer = ...) -> None: ...
    def set(self, *, queries: Buffer = ..., lanes: Buffer = ..., starts: Buffer = ..., scales: Buffer = ..., biases: Buffer = ..., limits: Buffer = ...) -> None: ...  # type: ignore[override]
class _batch_scan_search:
    address: int
    def __call__(self, batch: BatchScanStruct, plan: Buffer, /) -> int: ...
    def raw(self, batch: int, plan: int | bytes, plan_length: int, /) -> int: ...
class BatchScanLibrary:
    BatchScan: type[BatchScanStruct]
    search: _batch_scan_search

class CandidatesStruct(Struct):
    members: int  # its address; only `set` keeps it alive
    members_length: int
    def __init__(self, *, members: Buffer = ...) -> None: ...
    def set(self, *, members: Buffer = ...) -> None: ...  # type: ignore[override]
class CandidatesLibrary:
    Candidates: type[CandidatesStruct]

class _cells_halve_all:
    address: int
    def __call__(self, q: QueryStruct, vectors: Buffer, order: Buffer, ranges: Buffer, splits: Buffer, /) -> int: ...
    def raw(self, q: int, vectors: int | bytes, vectors_length: int, order: int | bytes, order_length: int, ranges: int | bytes, ranges_length: int, splits: int | bytes, splits_length: int, /) -> int: ...
class _cells_means:
    address: int
    def __call__(self, q: QueryStruct, vectors: Buffer, order: Buffer, ranges: Buffer, out: Buffer, /) -> int: ...
    def raw(self, q: int, vectors: int | bytes, vectors_length: int, order: int | bytes, order_length: int, ranges: int | bytes, ranges_length: int, out: int | bytes, out_length: int, /) -> int: ...
class CellsLibrary:
    halve_all: _cells_halve_all
    means: _cells_means

class _door_magic:
    address: int
    def __call__(self, /) -> int: ...
    def raw(self, /) -> int: ...
class _door_version_1:
    address: int
    def __call__(self, /) -> int: ...
    def raw(self, /) -> int: ...
class _door_wake:
    address: int
    def __call__(self, call: int, /) -> int: ...
    def raw(self, call: int, /) -> int: ...
class _door_pack:
    address: int
    def __call__(self, call: int, /) -> int: ...
    def raw(self, call: int, /) -> int: ...
class _door_search:
    address: int
    def __call__(self, call: int, /) -> int: ...
    def raw(self, call: int, /) -> int: ...
class _door_note_read:
    address: int
    def __call__(self, call: int, /) -> int: ...
    def raw(self, call: int, /) -> int: ...
class _door_note_write:
    address: int
    def __call__(self, call: int, /) -> int: ...
    def raw(self, call: int, /) -> int: ...
class _door_guarded:
    address: int
    def __call__(self, error: int, function: int, a: int, b: int, d: int, e: int, f: int, g: int, h: int, /) -> int: ...
    def raw(self, error: int, function: int, a: int, b: int, d: int, e: int, f: int, g: int, h: int, /) -> int: ...
class _door_work:
    address: int
    def __call__(self, database: int, /) -> int: ...
    def raw(self, database: int, /) -> int: ...
class _door_at_exit:
    address: int
    def __call__(self, status: int, /) -> int: ...
    def raw(self, status: int, /) -> int: ...
class _door_launch:
    address: int
    def __call__(self, /) -> int: ...
    def raw(self, /) -> int: ...
class _door_has_free_turn:
    address: int
    def __call__(self, /) -> int: ...
    def raw(self, /) -> int: ...
class DoorLibrary:
    magic: _door_magic
    version_1: _door_version_1
    wake: _door_wake
    pack: _door_pack
    search: _door_search
    note_read: _door_note_read
    note_write: _door_note_write
    guarded: _door_guarded
    work: _door_work
    at_exit: _door_at_exit
    launch: _door_launch
    has_free_turn: _door_has_free_turn

class _effort_describe_scores:
    address: int
    def __call__(self, q: QueryStruct, segment: SegmentStruct, queries: Buffer, means: Buffer, units: Buffer, /) -> int: ...
    def raw(self, q: int, segment: int, queries: int | bytes, queries_length: int, means: int | bytes, means_length: int, units: int | bytes, units_length: int, /) -> int: ...
class EffortLibrary:
    describe_scores: _effort_describe_scores

class FingerStruct(Struct):
    bits: int
    blocks: int
    basis: int  # its address; only `set` keeps it alive
    basis_length: int
    basis_scales: int  # its address; only `set` keeps it alive
    basis_scales_length: int
    records: int  # its address; only `set` keeps it alive
    records_length: int
    margin: float
    def __init__(self, *, bits: int = ..., blocks: int = ..., basis: Buffer = ..., basis_scales: Buffer = ..., records: Buffer = ..., margin: float = ...) -> None: ...
    def set(self, *, bits: int = ..., blocks: int = ..., basis: Buffer = ..., basis_scales: Buffer = ..., records: Buffer = ..., margin: float = ...) -> None: ...  # type: ignore[override]
class _finger_encode:
    address: int
    def __call__(self, q: QueryStruct, segment: SegmentStruct, finger: FingerStruct, links: Buffer, degree: int, projected: Buffer, slope: float, start: int, stop: int, /) -> int: ...
    def raw(self, q: int, segment: int, finger: int, links: int | bytes, links_length: int, degree: int, projected: int | bytes, projected_length: int, slope: float, start: int, stop: int, /) -> int: ...
class FingerLibrary:
    Finger: type[FingerStruct]
    encode: _finger_encode

class FollowerStruct(Struct):
    is_valid: int
    may_move: int
    index_id: int
    version: int  # its address; only `set` keeps it alive
    version_length: int
    found: int  # its address; only `set` keeps it alive
    position: int  # its address; only `set` keeps it alive
    position_length: int
    words: int
    next_position: int  # its address; only `set` keeps it alive
    next_position_length: int
    next_words: int
    own_xid: int
    own_seq: int
    parts: int  # its address; only `set` keeps it alive
    parts_length: int
    counts: int  # its address; only `set` keeps it alive
    counts_length: int
    added: int  # its address; only `set` keeps it alive
    text_size: int
    metric: int
    layers: int  # its address; only `set` keeps it alive
    layers_length: int
    changed: int  # its address; only `set` keeps it alive
    spare_bytes: int
    compare_entries: int
    fetch: int
    owner: int
    settings: int  # its address; only `set` keeps it alive
    settings_length: int
    def __init__(self, *, is_valid: int = ..., may_move: int = ..., index_id: int = ..., version: Buffer = ..., found: FoundStruct = ..., position: Buffer = ..., words: int = ..., next_position: Buffer = ..., next_words: int = ..., own_xid: int = ..., own_seq: int = ..., parts: Buffer = ..., counts: Buffer = ..., added: SegmentStruct = ..., text_size: int = ..., metric: int = ..., layers: Buffer = ..., changed: LayerStruct = ..., spare_bytes: int = ..., compare_entries: int = ..., fetch: int = ..., owner: int = ..., settings: Buffer = ...) -> None: ...
    def set(self, *, is_valid: int = ..., may_move: int = ..., index_id: int = ..., version: Buffer = ..., found: FoundStruct = ..., position: Buffer = ..., words: int = ..., next_position: Buffer = ..., next_words: int = ..., own_xid: int = ..., own_seq: int = ..., parts: Buffer = ..., counts: Buffer = ..., added: SegmentStruct = ..., text_size: int = ..., metric: int = ..., layers: Buffer = ..., changed: LayerStruct = ..., spare_bytes: int = ..., compare_entries: int = ..., fetch: int = ..., owner: int = ..., settings: Buffer = ...) -> None: ...  # type: ignore[override]
class FollowerLibrary:
    Follower: type[FollowerStruct]

class GraphStruct(Struct):
    degree: int
    links: int  # its address; only `set` keeps it alive
    links_length: int
    upper_degree: int
    upper_nodes: int  # its address; only `set` keeps it alive
    upper_nodes_length: int
    upper_links: int  # its address; only `set` keeps it alive
    upper_links_length: int
    upper_starts: int  # its address; only `set` keeps it alive
    upper_starts_length: int
    growth: float
    finger: int  # its address; only `set` keeps it alive
    def __init__(self, *, degree: int = ..., links: Buffer = ..., upper_degree: int = ..., upper_nodes: Buffer = ..., upper_links: Buffer = ..., upper_starts: Buffer = ..., growth: float = ..., finger: FingerStruct = ...) -> None: ...
    def set(self, *, degree: int = ..., links: Buffer = ..., upper_degree: int = ..., upper_nodes: Buffer = ..., upper_links: Buffer = ..., upper_starts: Buffer = ..., growth: float = ..., finger: FingerStruct = ...) -> None: ...  # type: ignore[override]
class _hnsw_search:
    address: int
    def __call__(self, q: QueryStruct, part: PartStruct, /) -> int: ...
    def raw(self, q: int, part: int, /) -> int: ...
class HnswLibrary:
    Graph: type[GraphStruct]
    search: _hnsw_search

class LevelStruct(Struct):
    part: int  # its address; only `set` keeps it alive
    names: int  # its address; only `set` keeps it alive
    names_length: int
    links: int  # its address; only `set` keeps it alive
    links_length: int
    room: int
    degree: int
    least: int
    alpha: float
    def __init__(self, *, part: PartStruct = ..., names: Buffer = ..., links: Buffer = ..., room: int = ..., degree: int = ..., least: int = ..., alpha: float = ...) -> None: ...
    def set(self, *, part: PartStruct = ..., names: Buffer = ..., links: Buffer = ..., room: int = ..., degree: int = ..., least: int = ..., alpha: float = ...) -> None: ...  # type: ignore[override]
class _hnsw_build_choose:
    address: int
    def __call__(self, q: QueryStruct, level: LevelStruct, start: int, stop: int, /) -> int: ...
    def raw(self, q: int, level: int, start: int, stop: int, /) -> int: ...
class _hnsw_build_link_back:
    address: int
    def __call__(self, q: QueryStruct, level: LevelStruct, owners: Buffer, table: Buffer, start: int, stop: int, /) -> int: ...
    def raw(self, q: int, level: int, owners: int | bytes, owners_length: int, table: int | bytes, table_length: int, start: int, stop: int, /) -> int: ...
class _hnsw_build_trim:
    address: int
    def __call__(self, q: QueryStruct, level: LevelStruct, start: int, stop: int, /) -> int: ...
    def raw(self, q: int, level: int, start: int, stop: int, /) -> int: ...
class _hnsw_build_flood:
    address: int
    def __call__(self, links: Buffer, degree: int, origin: int, reached: Buffer, stack: Buffer, /) -> int: ...
    def raw(self, links: int | bytes, links_length: int, degree: int, origin: int, reached: int | bytes, reached_length: int, stack: int | bytes, stack_length: int, /) -> int: ...
class _hnsw_build_connect:
    address: int
    def __call__(self, q: QueryStruct, level: LevelStruct, graph: GraphStruct, reached: Buffer, stack: Buffer, start: int, stop: int, /) -> int: ...
    def raw(self, q: int, level: int, graph: int, reached: int | bytes, reached_length: int, stack: int | bytes, stack_length: int, start: int, stop: int, /) -> int: ...
class HnswBuildLibrary:
    Level: type[LevelStruct]
    choose: _hnsw_build_choose
    link_back: _hnsw_build_link_back
    trim: _hnsw_build_trim
    flood: _hnsw_build_flood
    connect: _hnsw_build_connect

class _inverting_index_terms:
    address: int
    def __call__(self, p: PostingsStruct, /) -> int: ...
    def raw(self, p: int, /) -> int: ...
class _inverting_add_records:
    address: int
    def __call__(self, p: PostingsStruct, sizes: Buffer, records: RecordsStruct, first_row: int, triples: Buffer, /) -> int: ...
    def raw(self, p: int, sizes: int | bytes, sizes_length: int, records: int, first_row: int, triples: int | bytes, triples_length: int, /) -> int: ...
class _inverting_add_postings:
    address: int
    def __call__(self, p: PostingsStruct, sizes: Buffer, source: PostingsStruct, first: int, last: int, rows: Buffer, triples: Buffer, /) -> int: ...
    def raw(self, p: int, sizes: int | bytes, sizes_length: int, source: int, first: int, last: int, rows: int | bytes, rows_length: int, triples: int | bytes, triples_length: int, /) -> int: ...
class _inverting_add_up:
    address: int
    def __call__(self, sizes: Buffer, starts: Buffer, /) -> int: ...
    def raw(self, sizes: int | bytes, sizes_length: int, starts: int | bytes, starts_length: int, /) -> int: ...
class _inverting_invert:
    address: int
    def __call__(self, triples: Buffer, first: int, last: int, cursors: Buffer, origin: int, postings: Buffer, /) -> int: ...
    def raw(self, triples: int | bytes, triples_length: int, first: int, last: int, cursors: int | bytes, cursors_length: int, origin: int, postings: int | bytes, postings_length: int, /) -> int: ...
class _inverting_fingerprint:
    address: int
    def __call__(self, p: PostingsStruct, rows: Buffer, /) -> int: ...
    def raw(self, p: int, rows: int | bytes, rows_length: int, /) -> int: ...
class InvertingLibrary:
    index_terms: _inverting_index_terms
    add_records: _inverting_add_records
    add_postings: _inverting_add_postings
    add_up: _inverting_add_up
    invert: _inverting_invert
    fingerprint: _inverting_fingerprint

class ListsStruct(Struct):
    list_starts: int  # its address; only `set` keeps it alive
    list_starts_length: int
    planes: int  # its address; only `set` keeps it alive
    signs: int  # its address; only `set` keeps it alive
    def __init__(self, *, list_starts: Buffer = ..., planes: PlanesStruct = ..., signs: SignsStruct = ...) -> None: ...
    def set(self, *, list_starts: Buffer = ..., planes: PlanesStruct = ..., signs: SignsStruct = ...) -> None: ...  # type: ignore[override]
class _ivf_search:
    address: int
    def __call__(self, q: QueryStruct, part: PartStruct, /) -> int: ...
    def raw(self, q: int, part: int, /) -> int: ...
class IvfLibrary:
    Lists: type[ListsStruct]
    search: _ivf_search

class KdtreeTreeStruct(Struct):
    cells: int  # its address; only `set` keeps it alive
    cells_length: int
    splits: int  # its address; only `set` keeps it alive
    splits_length: int
    box: int  # its address; only `set` keeps it alive
    box_length: int
    def __init__(self, *, cells: Buffer = ..., splits: Buffer = ..., box: Buffer = ...) -> None: ...
    def set(self, *, cells: Buffer = ..., splits: Buffer = ..., box: Buffer = ...) -> None: ...  # type: ignore[override]
class _kdtree_search:
    address: int
    def __call__(self, q: QueryStruct, part: PartStruct, /) -> int: ...
    def raw(self, q: int, part: int, /) -> int: ...
class KdtreeLibrary:
    Tree: type[KdtreeTreeStruct]
    search: _kdtree_search

class RunStruct(Struct):
    entries: int  # its address; only `set` keeps it alive
    entries_length: int
    size: int
    in_order: int
    heap: int  # its address; only `set` keeps it alive
    heap_length: int
    heap_size: int
    nulls: int  # its address; only `set` keeps it alive
    nulls_length: int
    holes: int  # its address; only `set` keeps it alive
    holes_length: int
    boundaries: int  # its address; only `set` keeps it alive
    boundaries_length: int
    prefixes: int  # its address; only `set` keeps it alive
    prefixes_length: int
    function: int
    collation: int
    def __init__(self, *, entries: Buffer = ..., size: int = ..., in_order: int = ..., heap: Buffer = ..., heap_size: int = ..., nulls: Buffer = ..., holes: Buffer = ..., boundaries: Buffer = ..., prefixes: Buffer = ..., function: int = ..., collation: int = ...) -> None: ...
    def set(self, *, entries: Buffer = ..., size: int = ..., in_order: int = ..., heap: Buffer = ..., heap_size: int = ..., nulls: Buffer = ..., holes: Buffer = ..., boundaries: Buffer = ..., prefixes: Buffer = ..., function: int = ..., collation: int = ...) -> None: ...  # type: ignore[override]
class LayerStruct(Struct):
    runs: int  # its address; only `set` keeps it alive
    runs_length: int
    slots: int
    places: int  # its address; only `set` keeps it alive
    places_length: int
    def __init__(self, *, runs: Buffer = ..., slots: int = ..., places: Buffer = ...) -> None: ...
    def set(self, *, runs: Buffer = ..., slots: int = ..., places: Buffer = ...) -> None: ...  # type: ignore[override]
class _layers_append:
    address: int
    def __call__(self, layer: LayerStruct, parts: Buffer, keys: Buffer, values: Buffer, /) -> int: ...
    def raw(self, layer: int, parts: int | bytes, parts_length: int, keys: int | bytes, keys_length: int, values: int | bytes, values_length: int, /) -> int: ...
class _layers_compare_entries:
    address: int
    def __call__(self, first: int, second: int, comparison: int, /) -> int: ...
    def raw(self, first: int, second: int, comparison: int, /) -> int: ...
class _layers_arrange:
    address: int
    def __call__(self, layer: LayerStruct, compare_address: int, /) -> int: ...
    def raw(self, layer: int, compare_address: int, /) -> int: ...
class _layers_is_in_order:
    address: int
    def __call__(self, run: RunStruct, function: int, collation: int, /) -> int: ...
    def raw(self, run: int, function: int, collation: int, /) -> int: ...
class _layers_first_equal:
    address: int
    def __call__(self, run: RunStruct, place: int, /) -> int: ...
    def raw(self, run: int, place: int, /) -> int: ...
class LayersLibrary:
    Run: type[RunStruct]
    Layer: type[LayerStruct]
    append: _layers_append
    compare_entries: _layers_compare_entries
    arrange: _layers_arrange
    is_in_order: _layers_is_in_order
    first_equal: _layers_first_equal

class SegmentStruct(Struct):
    dims: int
    nodes: int
    rows: int
    vectors: int  # its address; only `set` keeps it alive
    vectors_length: int
    extra_nodes: int  # its address; only `set` keeps it alive
    extra_nodes_length: int
    keys: int  # its address; only `set` keeps it alive
    keys_length: int
    key_text: int  # its address; only `set` keeps it alive
    key_text_length: int
    key_slots: int  # its address; only `set` keeps it alive
    key_slots_length: int
    vector_slots: int  # its address; only `set` keeps it alive
    vector_slots_length: int
    stride: int
    codes: int  # its address; only `set` keeps it alive
    codes_length: int
    factors: int  # its address; only `set` keeps it alive
    factors_length: int
    errors: int  # its address; only `set` keeps it alive
    errors_length: int
    centre: int  # its address; only `set` keeps it alive
    centre_length: int
    worst_error: float
    longest: float
    nibbles: int  # its address; only `set` keeps it alive
    nibbles_length: int
    nibble_factors: int  # its address; only `set` keeps it alive
    nibble_factors_length: int
    nibble_error: float
    def __init__(self, *, dims: int = ..., nodes: int = ..., rows: int = ..., vectors: Buffer = ..., extra_nodes: Buffer = ..., keys: Buffer = ..., key_text: Buffer = ..., key_slots: Buffer = ..., vector_slots: Buffer = ..., stride: int = ..., codes: Buffer = ..., factors: Buffer = ..., errors: Buffer = ..., centre: Buffer = ..., worst_error: float = ..., longest: float = ..., nibbles: Buffer = ..., nibble_factors: Buffer = ..., nibble_error: float = ...) -> None: ...
    def set(self, *, dims: int = ..., nodes: int = ..., rows: int = ..., vectors: Buffer = ..., extra_nodes: Buffer = ..., keys: Buffer = ..., key_text: Buffer = ..., key_slots: Buffer = ..., vector_slots: Buffer = ..., stride: int = ..., codes: Buffer = ..., factors: Buffer = ..., errors: Buffer = ..., centre: Buffer = ..., worst_error: float = ..., longest: float = ..., nibbles: Buffer = ..., nibble_factors: Buffer = ..., nibble_error: float = ...) -> None: ...  # type: ignore[override]
class PartStruct(Struct):
    segment: int  # its address; only `set` keeps it alive
    method: int
    search: int
    rows: int  # its address; only `set` keeps it alive
    rows_length: int
    nodes: int  # its address; only `set` keeps it alive
    nodes_length: int
    eligible: int
    want: int
    effort: int
    contrasts: int  # its address; only `set` keeps it alive
    contrasts_length: int
    log_efforts: int  # its address; only `set` keeps it alive
    log_efforts_length: int
    cutoff_factor: float
    least_fraction: float
    flags: int
    def __init__(self, *, segment: SegmentStruct = ..., method: int = ..., search: int = ..., rows: Buffer = ..., nodes: Buffer = ..., eligible: int = ..., want: int = ..., effort: int = ..., contrasts: Buffer = ..., log_efforts: Buffer = ..., cutoff_factor: float = ..., least_fraction: float = ..., flags: int = ...) -> None: ...
    def set(self, *, segment: SegmentStruct = ..., method: int = ..., search: int = ..., rows: Buffer = ..., nodes: Buffer = ..., eligible: int = ..., want: int = ..., effort: int = ..., contrasts: Buffer = ..., log_efforts: Buffer = ..., cutoff_factor: float = ..., least_fraction: float = ..., flags: int = ...) -> None: ...  # type: ignore[override]
class QueryStruct(Struct):
    metric: int
    vector: int  # its address; only `set` keeps it alive
    vector_length: int
    hidden: int
    quantised: int
    centred: int  # its address; only `set` keeps it alive
    centred_length: int
    code: int  # its address; only `set` keeps it alive
    code_length: int
    scale: float
    offset: int
    bias: float
    weight: float
    error: float
    length: float
    twin: int
    mean_score: float
    contrast_unit: float
    k: int
    count: int
    distances: int  # its address; only `set` keeps it alive
    distances_length: int
    keys: int  # its address; only `set` keeps it alive
    keys_length: int
    text_keys: int
    cutoff: float
    max_distance: float
    after_distance: float
    after_key: int
    has_after_key: int
    skipped: int
    own_key: int
    has_own_key: int
    scored: int
    last_effort: float
    effort: int
    scans: int
    visited: int  # its address; only `set` keeps it alive
    visited_length: int
    touched: int  # its address; only `set` keeps it alive
    touched_length: int
    beam: int  # its address; only `set` keeps it alive
    beam_length: int
    estimates: int  # its address; only `set` keeps it alive
    estimates_length: int
    tables: int  # its address; only `set` keeps it alive
    tables_length: int
    def __init__(self, *, metric: int = ..., vector: Buffer = ..., hidden: int = ..., quantised: int = ..., centred: Buffer = ..., code: Buffer = ..., scale: float = ..., offset: int = ..., bias: float = ..., weight: float = ..., error: float = ..., length: float = ..., twin: int = ..., mean_score: float = ..., contrast_unit: float = ..., k: int = ..., count: int = ..., distances: Buffer = ..., keys: Buffer = ..., text_keys: int = ..., cutoff: float = ..., max_distance: float = ..., after_distance: float = ..., after_key: int = ..., has_after_key: int = ..., skipped: int = ..., own_key: int = ..., has_own_key: int = ..., scored: int = ..., last_effort: float = ..., effort: int = ..., scans: int = ..., visited: Buffer = ..., touched: Buffer = ..., beam: Buffer = ..., estimates: Buffer = ..., tables: Buffer = ...) -> None: ...
    def set(self, *, metric: int = ..., vector: Buffer = ..., hidden: int = ..., quantised: int = ..., centred: Buffer = ..., code: Buffer = ..., scale: float = ..., offset: int = ..., bias: float = ..., weight: float = ..., error: float = ..., length: float = ..., twin: int = ..., mean_score: float = ..., contrast_unit: float = ..., k: int = ..., count: int = ..., distances: Buffer = ..., keys: Buffer = ..., text_keys: int = ..., cutoff: float = ..., max_distance: float = ..., after_distance: float = ..., after_key: int = ..., has_after_key: int = ..., skipped: int = ..., own_key: int = ..., has_own_key: int = ..., scored: int = ..., last_effort: float = ..., effort: int = ..., scans: int = ..., visited: Buffer = ..., touched: Buffer = ..., beam: Buffer = ..., estimates: Buffer = ..., tables: Buffer = ...) -> None: ...  # type: ignore[override]
class LayoutLibrary:
    Segment: type[SegmentStruct]
    Part: type[PartStruct]
    Query: type[QueryStruct]

class LeavesStruct(Struct):
    tiles: int  # its address; only `set` keeps it alive
    names: int  # its address; only `set` keeps it alive
    names_length: int
    links: int  # its address; only `set` keeps it alive
    links_length: int
    room: int
    leaf: int
    slots: int  # its address; only `set` keeps it alive
    slots_length: int
    spare: int  # its address; only `set` keeps it alive
    spare_length: int
    stack: int  # its address; only `set` keeps it alive
    stack_length: int
    nodes: int  # its address; only `set` keeps it alive
    nodes_length: int
    leaders: int  # its address; only `set` keeps it alive
    leaders_length: int
    places: int  # its address; only `set` keeps it alive
    places_length: int
    ends: int  # its address; only `set` keeps it alive
    ends_length: int
    def __init__(self, *, tiles: TilesStruct = ..., names: Buffer = ..., links: Buffer = ..., room: int = ..., leaf: int = ..., slots: Buffer = ..., spare: Buffer = ..., stack: Buffer = ..., nodes: Buffer = ..., leaders: Buffer = ..., places: Buffer = ..., ends: Buffer = ...) -> None: ...
    def set(self, *, tiles: TilesStruct = ..., names: Buffer = ..., links: Buffer = ..., room: int = ..., leaf: int = ..., slots: Buffer = ..., spare: Buffer = ..., stack: Buffer = ..., nodes: Buffer = ..., leaders: Buffer = ..., places: Buffer = ..., ends: Buffer = ...) -> None: ...  # type: ignore[override]
class _leaves_list_nodes:
    address: int
    def __call__(self, leaves: LeavesStruct, slots: Buffer, nodes: Buffer, /) -> int: ...
    def raw(self, leaves: int, slots: int | bytes, slots_length: int, nodes: int | bytes, nodes_length: int, /) -> int: ...
class _leaves_pick_leaders:
    address: int
    def __call__(self, nodes: Buffer, leaders: Buffer, /) -> int: ...
    def raw(self, nodes: int | bytes, nodes_length: int, leaders: int | bytes, leaders_length: int, /) -> int: ...
class _leaves_scatter:
    address: int
    def __call__(self, slots: Buffer, places: Buffer, width: int, out: Buffer, ends: Buffer, /) -> int: ...
    def raw(self, slots: int | bytes, slots_length: int, places: int | bytes, places_length: int, width: int, out: int | bytes, out_length: int, ends: int | bytes, ends_length: int, /) -> int: ...
class _leaves_fill:
    address: int
    def __call__(self, leaves: LeavesStruct, group: Buffer, width: int, fan: int, /) -> int: ...
    def raw(self, leaves: int, group: int | bytes, group_length: int, width: int, fan: int, /) -> int: ...
class LeavesLibrary:
    Leaves: type[LeavesStruct]
    list_nodes: _leaves_list_nodes
    pick_leaders: _leaves_pick_leaders
    scatter: _leaves_scatter
    fill: _leaves_fill

class FoundStruct(Struct):
    numbers: int
    keys: int
    keys_size: int
    def __init__(self, *, numbers: int = ..., keys: int = ..., keys_size: int = ...) -> None: ...
    def set(self, *, numbers: int = ..., keys: int = ..., keys_size: int = ...) -> None: ...  # type: ignore[override]
class _log_read:
    address: int
    def __call__(self, found: FoundStruct, index_id: int, version: int, position: Buffer, limit: int, /) -> int: ...
    def raw(self, found: int, index_id: int, version: int, position: int | bytes, position_length: int, limit: int, /) -> int: ...
class LogLibrary:
    Found: type[FoundStruct]
    read: _log_read

class TablesStruct(Struct):
    tables: int
    key_bits: int
    planes: int  # its address; only `set` keeps it alive
    candidates: int  # its address; only `set` keeps it alive
    buckets: int  # its address; only `set` keeps it alive
    buckets_length: int
    shift: int
    directory: int  # its address; only `set` keeps it alive
    directory_length: int
    def __init__(self, *, tables: int = ..., key_bits: int = ..., planes: PlanesStruct = ..., candidates: CandidatesStruct = ..., buckets: Buffer = ..., shift: int = ..., directory: Buffer = ...) -> None: ...
    def set(self, *, tables: int = ..., key_bits: int = ..., planes: PlanesStruct = ..., candidates: CandidatesStruct = ..., buckets: Buffer = ..., shift: int = ..., directory: Buffer = ...) -> None: ...  # type: ignore[override]
class _lsh_search:
    address: int
    def __call__(self, q: QueryStruct, part: PartStruct, /) -> int: ...
    def raw(self, q: int, part: int, /) -> int: ...
class LshLibrary:
    Tables: type[TablesStruct]
    search: _lsh_search

class ProgramStruct(Struct):
    steps: int  # its address; only `set` keeps it alive
    steps_length: int
    depth: int
    def __init__(self, *, steps: Buffer = ..., depth: int = ...) -> None: ...
    def set(self, *, steps: Buffer = ..., depth: int = ...) -> None: ...  # type: ignore[override]
class _narrowing_narrow:
    address: int
    def __call__(self, program: ProgramStruct, values: int, parts: Buffer, layers: Buffer, zeros: int, /) -> int: ...
    def raw(self, program: int, values: int, parts: int | bytes, parts_length: int, layers: int | bytes, layers_length: int, zeros: int, /) -> int: ...
class NarrowingLibrary:
    Program: type[ProgramStruct]
    narrow: _narrowing_narrow

class _places_holders:
    address: int
    def __call__(self, parts: Buffer, keys: Buffer, /) -> int: ...
    def raw(self, parts: int | bytes, parts_length: int, keys: int | bytes, keys_length: int, /) -> int: ...
class PlacesLibrary:
    holders: _places_holders

class PlanesStruct(Struct):
    plane_codes: int  # its address; only `set` keeps it alive
    plane_codes_length: int
    plane_normals: int  # its address; only `set` keeps it alive
    plane_normals_length: int
    plane_terms: int  # its address; only `set` keeps it alive
    plane_terms_length: int
    def __init__(self, *, plane_codes: Buffer = ..., plane_normals: Buffer = ..., plane_terms: Buffer = ...) -> None: ...
    def set(self, *, plane_codes: Buffer = ..., plane_normals: Buffer = ..., plane_terms: Buffer = ...) -> None: ...  # type: ignore[override]
class _planes_relabel:
    address: int
    def __call__(self, q: QueryStruct, segment: SegmentStruct, planes: PlanesStruct, nodes: Buffer, labels: Buffer, starts: Buffer, choices: Buffer, /) -> int: ...
    def raw(self, q: int, segment: int, planes: int, nodes: int | bytes, nodes_length: int, labels: int | bytes, labels_length: int, starts: int | bytes, starts_length: int, choices: int | bytes, choices_length: int, /) -> int: ...
class _planes_sides:
    address: int
    def __call__(self, q: QueryStruct, segment: SegmentStruct, planes: PlanesStruct, start: int, out: Buffer, /) -> int: ...
    def raw(self, q: int, segment: int, planes: int, start: int, out: int | bytes, out_length: int, /) -> int: ...
class PlanesLibrary:
    Planes: type[PlanesStruct]
    relabel: _planes_relabel
    sides: _planes_sides

class PostingsStruct(Struct):
    lengths: int  # its address; only `set` keeps it alive
    lengths_length: int
    term_count: int
    terms: int  # its address; only `set` keeps it alive
    terms_length: int
    term_slots: int  # its address; only `set` keeps it alive
    term_slots_length: int
    most: int  # its address; only `set` keeps it alive
    most_length: int
    shortest: int  # its address; only `set` keeps it alive
    shortest_length: int
    starts: int  # its address; only `set` keeps it alive
    starts_length: int
    postings: int  # its address; only `set` keeps it alive
    postings_length: int
    def __init__(self, *, lengths: Buffer = ..., term_count: int = ..., terms: Buffer = ..., term_slots: Buffer = ..., most: Buffer = ..., shortest: Buffer = ..., starts: Buffer = ..., postings: Buffer = ...) -> None: ...
    def set(self, *, lengths: Buffer = ..., term_count: int = ..., terms: Buffer = ..., term_slots: Buffer = ..., most: Buffer = ..., shortest: Buffer = ..., starts: Buffer = ..., postings: Buffer = ...) -> None: ...  # type: ignore[override]
class SelectedPostingsStruct(Struct):
    segment: int  # its address; only `set` keeps it alive
    postings: int  # its address; only `set` keeps it alive
    rows: int  # its address; only `set` keeps it alive
    rows_length: int
    documents: int
    words: int
    frequencies: int  # its address; only `set` keeps it alive
    frequencies_length: int
    def __init__(self, *, segment: SegmentStruct = ..., postings: PostingsStruct = ..., rows: Buffer = ..., documents: int = ..., words: int = ..., frequencies: Buffer = ...) -> None: ...
    def set(self, *, segment: SegmentStruct = ..., postings: PostingsStruct = ..., rows: Buffer = ..., documents: int = ..., words: int = ..., frequencies: Buffer = ...) -> None: ...  # type: ignore[override]
class RankingStruct(Struct):
    query: int  # its address; only `set` keeps it alive
    k1: float
    b: float
    documents: int
    words: int
    frequencies: int  # its address; only `set` keeps it alive
    frequencies_length: int
    order: int  # its address; only `set` keeps it alive
    order_length: int
    cursors: int  # its address; only `set` keeps it alive
    cursors_length: int
    stops: int  # its address; only `set` keeps it alive
    stops_length: int
    weights: int  # its address; only `set` keeps it alive
    weights_length: int
    bounds: int  # its address; only `set` keeps it alive
    bounds_length: int
    sums: int  # its address; only `set` keeps it alive
    sums_length: int
    found: int  # its address; only `set` keeps it alive
    found_length: int
    def __init__(self, *, query: RecordsStruct = ..., k1: float = ..., b: float = ..., documents: int = ..., words: int = ..., frequencies: Buffer = ..., order: Buffer = ..., cursors: Buffer = ..., stops: Buffer = ..., weights: Buffer = ..., bounds: Buffer = ..., sums: Buffer = ..., found: Buffer = ...) -> None: ...
    def set(self, *, query: RecordsStruct = ..., k1: float = ..., b: float = ..., documents: int = ..., words: int = ..., frequencies: Buffer = ..., order: Buffer = ..., cursors: Buffer = ..., stops: Buffer = ..., weights: Buffer = ..., bounds: Buffer = ..., sums: Buffer = ..., found: Buffer = ...) -> None: ...  # type: ignore[override]
class _postings_gather:
    address: int
    def __call__(self, r: RankingStruct, selections: Buffer, anew: int, /) -> int: ...
    def raw(self, r: int, selections: int | bytes, selections_length: int, anew: int, /) -> int: ...
class _postings_search:
    address: int
    def __call__(self, r: RankingStruct, q: QueryStruct, selections: Buffer, /) -> int: ...
    def raw(self, r: int, q: int, selections: int | bytes, selections_length: int, /) -> int: ...
class PostingsLibrary:
    Postings: type[PostingsStruct]
    SelectedPostings: type[SelectedPostingsStruct]
    Ranking: type[RankingStruct]
    gather: _postings_gather
    search: _postings_search

class WeightingStruct(Struct):
    kind: int
    dims: int
    hash_dim: int
    normalize: int
    power: float
    k1: float
    b: float
    sketch: int  # its address; only `set` keeps it alive
    documents: float
    mean_length: float
    min_df: float
    max_df: float
    min_n_features: int
    min_n_observations: float
    listed: int  # its address; only `set` keeps it alive
    listed_length: int
    filter_out: int
    def __init__(self, *, kind: int = ..., dims: int = ..., hash_dim: int = ..., normalize: int = ..., power: float = ..., k1: float = ..., b: float = ..., sketch: SketchStruct = ..., documents: float = ..., mean_length: float = ..., min_df: float = ..., max_df: float = ..., min_n_features: int = ..., min_n_observations: float = ..., listed: Buffer = ..., filter_out: int = ...) -> None: ...
    def set(self, *, kind: int = ..., dims: int = ..., hash_dim: int = ..., normalize: int = ..., power: float = ..., k1: float = ..., b: float = ..., sketch: SketchStruct = ..., documents: float = ..., mean_length: float = ..., min_df: float = ..., max_df: float = ..., min_n_features: int = ..., min_n_observations: float = ..., listed: Buffer = ..., filter_out: int = ...) -> None: ...  # type: ignore[override]
class _projection_project:
    address: int
    def __call__(self, ends: Buffer, columns: Buffer, weights: Buffer, dims: int, sums: Buffer, out: Buffer, /) -> int: ...
    def raw(self, ends: int | bytes, ends_length: int, columns: int | bytes, columns_length: int, weights: int | bytes, weights_length: int, dims: int, sums: int | bytes, sums_length: int, out: int | bytes, out_length: int, /) -> int: ...
class _projection_vectorize:
    address: int
    def __call__(self, w: WeightingStruct, records: RecordsStruct, text: Buffer, is_query: int, sums: Buffer, out: Buffer, /) -> int: ...
    def raw(self, w: int, records: int, text: int | bytes, text_length: int, is_query: int, sums: int | bytes, sums_length: int, out: int | bytes, out_length: int, /) -> int: ...
class ProjectionLibrary:
    Weighting: type[WeightingStruct]
    project: _projection_project
    vectorize: _projection_vectorize

class _quick_scan_search:
    address: int
    def __call__(self, q: QueryStruct, part: PartStruct, /) -> int: ...
    def raw(self, q: int, part: int, /) -> int: ...
class QuickScanLibrary:
    search: _quick_scan_search

class RecordsStruct(Struct):
    size: int
    ends: int  # its address; only `set` keeps it alive
    ends_length: int
    starts: int  # its address; only `set` keeps it alive
    starts_length: int
    sizes: int  # its address; only `set` keeps it alive
    sizes_length: int
    counts: int  # its address; only `set` keeps it alive
    counts_length: int
    hashes: int  # its address; only `set` keeps it alive
    hashes_length: int
    slots: int  # its address; only `set` keeps it alive
    slots_length: int
    def __init__(self, *, size: int = ..., ends: Buffer = ..., starts: Buffer = ..., sizes: Buffer = ..., counts: Buffer = ..., hashes: Buffer = ..., slots: Buffer = ...) -> None: ...
    def set(self, *, size: int = ..., ends: Buffer = ..., starts: Buffer = ..., sizes: Buffer = ..., counts: Buffer = ..., hashes: Buffer = ..., slots: Buffer = ...) -> None: ...  # type: ignore[override]
class _records_read_lists:
    address: int
    def __call__(self, records: RecordsStruct, text: Buffer, lengths: Buffer, starts: Buffer, sizes: Buffer, counts: Buffer, /) -> int: ...
    def raw(self, records: int, text: int | bytes, text_length: int, lengths: int | bytes, lengths_length: int, starts: int | bytes, starts_length: int, sizes: int | bytes, sizes_length: int, counts: int | bytes, counts_length: int, /) -> int: ...
class _records_read_datum:
    address: int
    def __call__(self, records: RecordsStruct, data: Buffer, is_json: int, /) -> int: ...
    def raw(self, records: int, data: int | bytes, data_length: int, is_json: int, /) -> int: ...
class _records_read_datums:
    address: int
    def __call__(self, records: RecordsStruct, data: Buffer, sizes: Buffer, is_json: int, /) -> int: ...
    def raw(self, records: int, data: int | bytes, data_length: int, sizes: int | bytes, sizes_length: int, is_json: int, /) -> int: ...
class RecordsLibrary:
    Records: type[RecordsStruct]
    read_lists: _records_read_lists
    read_datum: _records_read_datum
    read_datums: _records_read_datums

class _rows_decode_all:
    address: int
    def __call__(self, metric: int, data: Buffer, sizes: Buffer, dims: int, out: Buffer, status: Buffer, /) -> int: ...
    def raw(self, metric: int, data: int | bytes, data_length: int, sizes: int | bytes, sizes_length: int, dims: int, out: int | bytes, out_length: int, status: int | bytes, status_length: int, /) -> int: ...
class _rows_decode_matrix:
    address: int
    def __call__(self, metric: int, data: Buffer, width: int, dims: int, out: Buffer, status: Buffer, /) -> int: ...
    def raw(self, metric: int, data: int | bytes, data_length: int, width: int, dims: int, out: int | bytes, out_length: int, status: int | bytes, status_length: int, /) -> int: ...
class _rows_add_to:
    address: int
    def __call__(self, sums: Buffer, vector: Buffer, /) -> int: ...
    def raw(self, sums: int | bytes, sums_length: int, vector: int | bytes, vector_length: int, /) -> int: ...
class _rows_pair_distance:
    address: int
    def __call__(self, metric: int, vectors: Buffer, dims: int, /) -> float: ...
    def raw(self, metric: int, vectors: int | bytes, vectors_length: int, dims: int, /) -> float: ...
class _rows_split_keys:
    address: int
    def __call__(self, block: Buffer, origin: int, out: Buffer, /) -> int: ...
    def raw(self, block: int | bytes, block_length: int, origin: int, out: int | bytes, out_length: int, /) -> int: ...
class _rows_index_keys:
    address: int
    def __call__(self, segment: SegmentStruct, start: int, /) -> int: ...
    def raw(self, segment: int, start: int, /) -> int: ...
class _rows_mark:
    address: int
    def __call__(self, segment: SegmentStruct, keys: Buffer, bits: Buffer, value: int, /) -> int: ...
    def raw(self, segment: int, keys: int | bytes, keys_length: int, bits: int | bytes, bits_length: int, value: int, /) -> int: ...
class _rows_find_rows:
    address: int
    def __call__(self, segment: SegmentStruct, keys: Buffer, rows: Buffer, /) -> int: ...
    def raw(self, segment: int, keys: int | bytes, keys_length: int, rows: int | bytes, rows_length: int, /) -> int: ...
class _rows_intersect:
    address: int
    def __call__(self, bits: Buffer, other: Buffer, /) -> int: ...
    def raw(self, bits: int | bytes, bits_length: int, other: int | bytes, other_length: int, /) -> int: ...
class _rows_mark_nodes:
    address: int
    def __call__(self, segment: SegmentStruct, rows: Buffer, nodes: Buffer, /) -> int: ...
    def raw(self, segment: int, rows: int | bytes, rows_length: int, nodes: int | bytes, nodes_length: int, /) -> int: ...
class _rows_list_rows:
    address: int
    def __call__(self, segment: SegmentStruct, bits: Buffer, place: Buffer, keys: Buffer, nodes: Buffer, /) -> int: ...
    def raw(self, segment: int, bits: int | bytes, bits_length: int, place: int | bytes, place_length: int, keys: int | bytes, keys_length: int, nodes: int | bytes, nodes_length: int, /) -> int: ...
class RowsLibrary:
    decode_all: _rows_decode_all
    decode_matrix: _rows_decode_matrix
    add_to: _rows_add_to
    pair_distance: _rows_pair_distance
    split_keys: _rows_split_keys
    index_keys: _rows_index_keys
    mark: _rows_mark
    find_rows: _rows_find_rows
    intersect: _rows_intersect
    mark_nodes: _rows_mark_nodes
    list_rows: _rows_list_rows

class RepeatStruct(Struct):
    query: int  # its address; only `set` keeps it alive
    plan: int  # its address; only `set` keeps it alive
    plan_length: int
    keys: int  # its address; only `set` keeps it alive
    keys_length: int
    distances: int  # its address; only `set` keeps it alive
    distances_length: int
    def __init__(self, *, query: QueryStruct = ..., plan: Buffer = ..., keys: Buffer = ..., distances: Buffer = ...) -> None: ...
    def set(self, *, query: QueryStruct = ..., plan: Buffer = ..., keys: Buffer = ..., distances: Buffer = ...) -> None: ...  # type: ignore[override]
class _search_run:
    address: int
    def __call__(self, q: QueryStruct, plan: Buffer, /) -> int: ...
    def raw(self, q: int, plan: int | bytes, plan_length: int, /) -> int: ...
class _search_load_query:
    address: int
    def __call__(self, q: QueryStruct, datum: Buffer, /) -> int: ...
    def raw(self, q: int, datum: int | bytes, datum_length: int, /) -> int: ...
class _search_repeat:
    address: int
    def __call__(self, search: RepeatStruct, datum: Buffer, /) -> int: ...
    def raw(self, search: int, datum: int | bytes, datum_length: int, /) -> int: ...
class _search_spread:
    address: int
    def __call__(self, sources: Buffer, counts: Buffer, repeated: Buffer, ranks: Buffer, /) -> int: ...
    def raw(self, sources: int | bytes, sources_length: int, counts: int | bytes, counts_length: int, repeated: int | bytes, repeated_length: int, ranks: int | bytes, ranks_length: int, /) -> int: ...
class _search_run_many:
    address: int
    def __call__(self, q: QueryStruct, plan: Buffer, vectors: Buffer, picks: Buffer, own_keys: Buffer, hidden: Buffer, keys: Buffer, distances: Buffer, counts: Buffer, /) -> int: ...
    def raw(self, q: int, plan: int | bytes, plan_length: int, vectors: int | bytes, vectors_length: int, picks: int | bytes, picks_length: int, own_keys: int | bytes, own_keys_length: int, hidden: int | bytes, hidden_length: int, keys: int | bytes, keys_length: int, distances: int | bytes, distances_length: int, counts: int | bytes, counts_length: int, /) -> int: ...
class SearchLibrary:
    Repeat: type[RepeatStruct]
    run: _search_run
    load_query: _search_load_query
    repeat: _search_repeat
    spread: _search_spread
    run_many: _search_run_many

class ShortcutStruct(Struct):
    key: int  # its address; only `set` keeps it alive
    key_length: int
    follower: int  # its address; only `set` keeps it alive
    rel: int
    files: int  # its address; only `set` keeps it alive
    files_length: int
    searches: int  # its address; only `set` keeps it alive
    searches_length: int
    program: int
    values_plan: int
    inputs: int  # its address; only `set` keeps it alive
    inputs_length: int
    narrowed: int  # its address; only `set` keeps it alive
    narrowed_length: int
    query: int  # its address; only `set` keeps it alive
    k: int
    ladders: int  # its address; only `set` keeps it alive
    ladders_length: int
    nodes: int  # its address; only `set` keeps it alive
    nodes_length: int
    plan: int  # its address; only `set` keeps it alive
    plan_length: int
    def __init__(self, *, key: Buffer = ..., follower: FollowerStruct = ..., rel: int = ..., files: Buffer = ..., searches: Buffer = ..., program: int = ..., values_plan: int = ..., inputs: Buffer = ..., narrowed: Buffer = ..., query: QueryStruct = ..., k: int = ..., ladders: Buffer = ..., nodes: Buffer = ..., plan: Buffer = ...) -> None: ...
    def set(self, *, key: Buffer = ..., follower: FollowerStruct = ..., rel: int = ..., files: Buffer = ..., searches: Buffer = ..., program: int = ..., values_plan: int = ..., inputs: Buffer = ..., narrowed: Buffer = ..., query: QueryStruct = ..., k: int = ..., ladders: Buffer = ..., nodes: Buffer = ..., plan: Buffer = ...) -> None: ...  # type: ignore[override]
class ShortcutsStruct(Struct):
    attempt: int
    shortcuts: int  # its address; only `set` keeps it alive
    shortcuts_length: int
    is_busy: int
    hits: int
    key: int  # its address; only `set` keeps it alive
    key_length: int
    key_size: int
    scalars: int  # its address; only `set` keeps it alive
    scalars_length: int
    strings: int  # its address; only `set` keeps it alive
    strings_length: int
    result_type: int
    guarded: int
    find_rows: int
    narrow: int
    load_query: int
    run: int
    def __init__(self, *, attempt: int = ..., shortcuts: Buffer = ..., is_busy: int = ..., hits: int = ..., key: Buffer = ..., key_size: int = ..., scalars: Buffer = ..., strings: Buffer = ..., result_type: int = ..., guarded: int = ..., find_rows: int = ..., narrow: int = ..., load_query: int = ..., run: int = ...) -> None: ...
    def set(self, *, attempt: int = ..., shortcuts: Buffer = ..., is_busy: int = ..., hits: int = ..., key: Buffer = ..., key_size: int = ..., scalars: Buffer = ..., strings: Buffer = ..., result_type: int = ..., guarded: int = ..., find_rows: int = ..., narrow: int = ..., load_query: int = ..., run: int = ...) -> None: ...  # type: ignore[override]
class _shortcut_find_rows:
    address: int
    def __call__(self, table: ShortcutsStruct, shortcut: ShortcutStruct, call: int, /) -> int: ...
    def raw(self, table: int, shortcut: int, call: int, /) -> int: ...
class _shortcut_attempt:
    address: int
    def __call__(self, table_address: int, call: int, /) -> int: ...
    def raw(self, table_address: int, call: int, /) -> int: ...
class ShortcutLibrary:
    Shortcut: type[ShortcutStruct]
    Shortcuts: type[ShortcutsStruct]
    find_rows: _shortcut_find_rows
    attempt: _shortcut_attempt

class SignsStruct(Struct):
    shuffles: int  # its address; only `set` keeps it alive
    shuffles_length: int
    flips: int  # its address; only `set` keeps it alive
    flips_length: int
    blocks: int  # its address; only `set` keeps it alive
    blocks_length: int
    def __init__(self, *, shuffles: Buffer = ..., flips: Buffer = ..., blocks: Buffer = ...) -> None: ...
    def set(self, *, shuffles: Buffer = ..., flips: Buffer = ..., blocks: Buffer = ...) -> None: ...  # type: ignore[override]
class _signs_encode:
    address: int
    def __call__(self, q: QueryStruct, segment: SegmentStruct, signs: SignsStruct, centroids: Buffer, starts: Buffer, first_list: int, start: int, stop: int, ip: int, /) -> int: ...
    def raw(self, q: int, segment: int, signs: int, centroids: int | bytes, centroids_length: int, starts: int | bytes, starts_length: int, first_list: int, start: int, stop: int, ip: int, /) -> int: ...
class SignsLibrary:
    Signs: type[SignsStruct]
    encode: _signs_encode

class SketchStruct(Struct):
    width: int
    depth: int
    linear: int  # its address; only `set` keeps it alive
    linear_length: int
    log16: int  # its address; only `set` keeps it alive
    log16_length: int
    log8: int  # its address; only `set` keeps it alive
    log8_length: int
    values: int  # its address; only `set` keeps it alive
    values_length: int
    reserved: int
    draws: int
    def __init__(self, *, width: int = ..., depth: int = ..., linear: Buffer = ..., log16: Buffer = ..., log8: Buffer = ..., values: Buffer = ..., reserved: int = ..., draws: int = ...) -> None: ...
    def set(self, *, width: int = ..., depth: int = ..., linear: Buffer = ..., log16: Buffer = ..., log8: Buffer = ..., values: Buffer = ..., reserved: int = ..., draws: int = ...) -> None: ...  # type: ignore[override]
class _sketch_add:
    address: int
    def __call__(self, s: SketchStruct, records: RecordsStruct, text: Buffer, once: int, /) -> float: ...
    def raw(self, s: int, records: int, text: int | bytes, text_length: int, once: int, /) -> float: ...
class _sketch_estimate_all:
    address: int
    def __call__(self, s: SketchStruct, records: RecordsStruct, text: Buffer, out: Buffer, /) -> int: ...
    def raw(self, s: int, records: int, text: int | bytes, text_length: int, out: int | bytes, out_length: int, /) -> int: ...
class _sketch_merge:
    address: int
    def __call__(self, s: SketchStruct, other: SketchStruct, /) -> int: ...
    def raw(self, s: int, other: int, /) -> int: ...
class SketchLibrary:
    Sketch: type[SketchStruct]
    add: _sketch_add
    estimate_all: _sketch_estimate_all
    merge: _sketch_merge

class TilesStruct(Struct):
    segment: int  # its address; only `set` keeps it alive
    stride: int
    centre: int  # its address; only `set` keeps it alive
    centre_length: int
    row: int  # its address; only `set` keeps it alive
    row_length: int
    codes: int  # its address; only `set` keeps it alive
    codes_length: int
    factors: int  # its address; only `set` keeps it alive
    factors_length: int
    sums: int  # its address; only `set` keeps it alive
    sums_length: int
    lanes: int  # its address; only `set` keeps it alive
    lanes_length: int
    lane_factors: int  # its address; only `set` keeps it alive
    lane_factors_length: int
    best: int  # its address; only `set` keeps it alive
    best_length: int
    saved: int  # its address; only `set` keeps it alive
    saved_length: int
    def __init__(self, *, segment: SegmentStruct = ..., stride: int = ..., centre: Buffer = ..., row: Buffer = ..., codes: Buffer = ..., factors: Buffer = ..., sums: Buffer = ..., lanes: Buffer = ..., lane_factors: Buffer = ..., best: Buffer = ..., saved: Buffer = ...) -> None: ...
    def set(self, *, segment: SegmentStruct = ..., stride: int = ..., centre: Buffer = ..., row: Buffer = ..., codes: Buffer = ..., factors: Buffer = ..., sums: Buffer = ..., lanes: Buffer = ..., lane_factors: Buffer = ..., best: Buffer = ..., saved: Buffer = ...) -> None: ...  # type: ignore[override]
class _tiles_nearest:
    address: int
    def __call__(self, tiles: TilesStruct, sources: Buffer, targets: Buffer, k: int, places: Buffer, /) -> int: ...
    def raw(self, tiles: int, sources: int | bytes, sources_length: int, targets: int | bytes, targets_length: int, k: int, places: int | bytes, places_length: int, /) -> int: ...
class TilesLibrary:
    Tiles: type[TilesStruct]
    nearest: _tiles_nearest

class _twins_find_twins:
    address: int
    def __call__(self, vectors: Buffer, dims: int, slots: Buffer, twins: Buffer, start: int, stop: int, /) -> int: ...
    def raw(self, vectors: int | bytes, vectors_length: int, dims: int, slots: int | bytes, slots_length: int, twins: int | bytes, twins_length: int, start: int, stop: int, /) -> int: ...
class TwinsLibrary:
    find_twins: _twins_find_twins

@overload
def library(name: Literal["annoy"]) -> AnnoyLibrary: ...
@overload
def library(name: Literal["arrange"]) -> ArrangeLibrary: ...
@overload
def library(name: Literal["balltree"]) -> BalltreeLibrary: ...
@overload
def library(name: Literal["balltree_build"]) -> BalltreeBuildLibrary: ...
@overload
def library(name: Literal["batch_scan"]) -> BatchScanLibrary: ...
@overload
def library(name: Literal["candidates"]) -> CandidatesLibrary: ...
@overload
def library(name: Literal["cells"]) -> CellsLibrary: ...
@overload
def library(name: Literal["door"]) -> DoorLibrary: ...
@overload
def library(name: Literal["effort"]) -> EffortLibrary: ...
@overload
def library(name: Literal["finger"]) -> FingerLibrary: ...
@overload
def library(name: Literal["follower"]) -> FollowerLibrary: ...
@overload
def library(name: Literal["hnsw"]) -> HnswLibrary: ...
@overload
def library(name: Literal["hnsw_build"]) -> HnswBuildLibrary: ...
@overload
def library(name: Literal["inverting"]) -> InvertingLibrary: ...
@overload
def library(name: Literal["ivf"]) -> IvfLibrary: ...
@overload
def library(name: Literal["kdtree"]) -> KdtreeLibrary: ...
@overload
def library(name: Literal["layers"]) -> LayersLibrary: ...
@overload
def library(name: Literal["layout"]) -> LayoutLibrary: ...
@overload
def library(name: Literal["leaves"]) -> LeavesLibrary: ...
@overload
def library(name: Literal["log"]) -> LogLibrary: ...
@overload
def library(name: Literal["lsh"]) -> LshLibrary: ...
@overload
def library(name: Literal["narrowing"]) -> NarrowingLibrary: ...
@overload
def library(name: Literal["places"]) -> PlacesLibrary: ...
@overload
def library(name: Literal["planes"]) -> PlanesLibrary: ...
@overload
def library(name: Literal["postings"]) -> PostingsLibrary: ...
@overload
def library(name: Literal["projection"]) -> ProjectionLibrary: ...
@overload
def library(name: Literal["quick_scan"]) -> QuickScanLibrary: ...
@overload
def library(name: Literal["records"]) -> RecordsLibrary: ...
@overload
def library(name: Literal["rows"]) -> RowsLibrary: ...
@overload
def library(name: Literal["search"]) -> SearchLibrary: ...
@overload
def library(name: Literal["shortcut"]) -> ShortcutLibrary: ...
@overload
def library(name: Literal["signs"]) -> SignsLibrary: ...
@overload
def library(name: Literal["sketch"]) -> SketchLibrary: ...
@overload
def library(name: Literal["tiles"]) -> TilesLibrary: ...
@overload
def library(name: Literal["twins"]) -> TwinsLibrary: ...
