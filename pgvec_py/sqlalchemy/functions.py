"""Lists the SQL functions whose effect on a statement's rows is known.

A name does not say whether its function is an aggregate or returns a set, and a statement is compiled without asking
the database. So a function that is not listed here is taken to be either.
"""

# These stand before a bracket and are not in pg_proc.
SYNTAX = frozenset(
    """
    all and any array as between by case cast coalesce distinct else escape exists from greatest ilike in is least like
    not nullif or row some then to trim when where zone except intersect union decimal float nchar varying
    """.split()
)

# These give one value for each row, and the same value each time within a statement.
SCALARS = frozenset(
    """
    abs acos asin atan atan2 cbrt ceil ceiling cos degrees div exp floor ln log log10 mod pi pow power radians round
    sign sin sqrt tan tanh trunc width_bucket
    ascii btrim char_length character_length chr concat concat_ws decode encode format initcap left length lower lpad
    ltrim md5 octet_length overlay position regexp_match regexp_replace regexp_split_to_array repeat replace reverse
    right rpad rtrim sha256 split_part starts_with string_to_array strpos substr substring translate upper
    age date date_bin date_part date_trunc extract make_date make_interval now timezone to_char to_date to_number
    to_timestamp current_setting num_nonnulls num_nulls pg_typeof
    array_append array_cat array_length array_position array_remove array_to_json array_to_string cardinality
    json_array_length json_build_array json_build_object json_extract_path json_extract_path_text json_typeof
    jsonb_array_length jsonb_build_array jsonb_build_object jsonb_extract_path jsonb_extract_path_text
    jsonb_path_exists jsonb_path_query_array jsonb_path_query_first jsonb_set jsonb_strip_nulls jsonb_typeof
    row_to_json to_json to_jsonb
    phraseto_tsquery plainto_tsquery setweight to_tsquery to_tsvector ts_headline ts_rank ts_rank_cd
    websearch_to_tsquery
    bit char float4 float8 interval numeric time timestamp varchar
    pgvec.cosine_distance pgvec.dims pgvec.inner_product pgvec.l1_distance pgvec.l2_distance pgvec.l2_normalize
    pgvec.norm pgvec.project pgvec.vectorize
    """.split()
)
ROW_BY_ROW = SYNTAX | SCALARS

AGGREGATES = frozenset(
    "array_agg avg bool_and bool_or count json_agg jsonb_agg jsonb_object_agg max min string_agg sum".split()
)

# These window functions look only at the rows that sort earlier.
RANKINGS = frozenset({"dense_rank", "rank", "row_number"})

# A condition that calls one of these would choose other rows inside the search than outside it.
VOLATILE = frozenset({"clock_timestamp", "gen_random_uuid", "nextval", "random", "random_normal"})
