"""pgvec_py.text with no server, against the specification written out in plain Python."""

import math
import pickle
from collections import Counter

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.feature_extraction import DictVectorizer
from sklearn.random_projection import johnson_lindenstrauss_min_dim
from sklearn.utils import murmurhash3_32

from pgvec_py.text import CountMinSketch, PgvecError, Vectorizer, min_dims, project

pytestmark = pytest.mark.kernels
THREE = [{"one": 1, "two": 2, "three": 3}, {"one": 2, "two": 3, "three": 4}, {"abc": 9, "cde": 1, "efghi": 3}]


def splitmix64(x):
    z = (x + 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def column(index, dims):
    words = [splitmix64(index * (dims // 64) + word) for word in range(dims // 64)]
    return np.array([1 if word >> bit & 1 else -1 for word in words for bit in range(64)]) / math.sqrt(dims)


def embedded(weights, dims, hash_dim=2**31 - 1):
    vector = np.zeros(dims)
    for feature, weight in weights.items():
        value = int(murmurhash3_32(feature))
        vector += math.copysign(1, value) * weight * column(abs(value) % hash_dim, dims)
    return vector / (np.linalg.norm(vector) or 1)


def corpus(count, seed=0):
    rng = np.random.default_rng(seed)
    return [Counter(f"{'wé'[n % 2]}{n % 500}" * (1 + n % 5) for n in rng.zipf(1.3, 25).tolist()) for _ in range(count)]


def test_the_published_values():
    assert splitmix64(0) == 0xE220A8397B1DCDAF
    vectors = Vectorizer("tf", 128)(THREE)
    assert vectors[0, :4] == pytest.approx([0.140488, -0.140488, 0.140488, -0.093659], abs=1e-6)
    assert vectors[1:] @ vectors[0] == pytest.approx([0.992594, -0.017668], abs=1e-6)
    sketch = CountMinSketch(width=1009, depth=2)
    sketch.update({"one": 5})
    cells = np.frombuffer(sketch.cells, np.uint32).reshape(2, -1)
    assert cells.argmax(1).tolist() == [0x2724308F9E1F778F % 1009, 0xFAAA1D4CEB1D86CD % 1009]


def test_project_is_the_stated_matrix_times_the_row():
    indices, weights = [0, 7, 7, 2**31, 2**62 + 5], [1.5, -2, 0.5, 3, 1]
    matrix = sparse.csr_array((weights, indices, [0, 5, 5]), shape=(2, 2**63 - 1))
    wanted = sum(weight * column(index, 320) for index, weight in zip(indices, weights, strict=True))
    np.testing.assert_allclose(project(matrix, 320), [wanted, np.zeros(320)], atol=1e-6)
    assert [project(matrix, dims).shape[1] for dims in (1, 63, 65, 16_000)] == [1, 63, 65, 16_000]


@pytest.mark.parametrize("round_up", [1, 64])
def test_the_johnson_lindenstrauss_bound_holds(round_up):
    assert min_dims(200, 0.3) == johnson_lindenstrauss_min_dim(200, eps=0.3)
    points = sparse.random_array((200, 3000), density=0.02, rng=np.random.default_rng(0))
    dims = -(-min_dims(200, 0.3) // round_up) * round_up
    ratios = pdist(project(points, dims), "sqeuclidean") / pdist(points.toarray(), "sqeuclidean")
    assert 0.7 < ratios.min() < ratios.max() < 1.3
    assert ratios.mean() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("weighting", ["tf", "tfidf", "bm25"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 2.5, "min_df": 3, "max_df": 60, "hash_dim": 1000},
        {"filter": ["w2w2w2", "é1é1"], "min_n_features": 13},
        {"filter": ["w2w2w2", "é1é1", "é3é3é3é3"], "filter_out": False, "min_n_observations": 10},
    ],
)
def test_weights_follow_the_formulas(weighting, options):
    records = corpus(100)
    df, mean = Counter(feature for record in records for feature in record), 25
    wanted = []
    for record in (probes := [*records[:20], Counter(unseen=25)]):
        kept = {
            feature: count
            for feature, count in record.items()
            if options.get("min_df", 0) <= df[feature] <= options.get("max_df", 100)
            and (feature in options.get("filter", ())) != options.get("filter_out", True)
        }
        if len(kept) < options.get("min_n_features", 1) or sum(kept.values()) < options.get("min_n_observations", 0):
            kept = {}
        weights = {feature: count ** (1 / options.get("temperature", 1)) for feature, count in kept.items()}
        for feature, tf in weights.items():
            if weighting == "tfidf":
                weights[feature] = tf * math.log10(max(1, 100 / (1 + df[feature])))
            elif weighting == "bm25":
                idf = math.log(101 / (df[feature] + 0.5))
                weights[feature] = idf * tf / (tf + 1.2 * (0.25 + 0.75 * record.total() / mean))
        wanted.append(embedded(weights, 128, options.get("hash_dim", 2**31 - 1)))
    np.testing.assert_allclose(Vectorizer.fit(records, weighting, 128, **options)(probes), wanted, atol=1e-6)


def test_unscaled_bm25_vectors_give_bm25_as_an_inner_product():
    vectorizer = Vectorizer.fit([{"a": 8, "b": 2}, {"b": 2}, {"c": 6}], "bm25", 16_000, normalize=False, k1=1.5, b=0.5)
    score = vectorizer([{"a": 8, "b": 2}])[0] @ vectorizer([{"a": 3}], query=True)[0]
    assert score == pytest.approx(math.log(4 / 1.5) * 8 / (8 + 1.5 * (0.5 + 0.5 * 10 / 6)), rel=0.01)


def test_every_form_of_a_batch_gives_the_same_vectors():
    records = corpus(4500)
    vectorizer, names = Vectorizer.fit(records, "bm25", 100, hash_dim=2**62), DictVectorizer()
    wanted, matrix = vectorizer(records), names.fit_transform(records)
    np.testing.assert_allclose(np.linalg.norm(wanted, axis=1), 1, atol=1e-5)
    for found in (
        vectorizer(list(record.elements()) for record in records),
        vectorizer([{feature.encode(): count for feature, count in record.items()} for record in records]),
        vectorizer(matrix.tocsc(), names.feature_names_),
        Vectorizer.fit(matrix, "bm25", 100, features=names.feature_names_, hash_dim=2**62)(records),
        pickle.loads(pickle.dumps(vectorizer))(records),
    ):
        np.testing.assert_allclose(found, wanted, atol=1e-6)
    np.testing.assert_array_equal(vectorizer(sparse.csr_array([[0, 2, 1]])), vectorizer([{"1": 2, "2": 1}]))
    assert vectorizer([]).shape == (0, 100)
    assert not vectorizer([{}, {"a": 0}]).any()


def test_a_vectorizer_does_not_follow_its_sketch():
    sketch = CountMinSketch().fit(corpus(50))
    vectorizer = Vectorizer("tfidf", 64, sketch)
    before = vectorizer(corpus(5))
    sketch.fit(corpus(50, seed=1))
    np.testing.assert_array_equal(vectorizer(corpus(5)), before)
    with pytest.raises(PgvecError):
        sketch.fit([*corpus(2100), {"a": -1}])
    assert (sketch.records, sketch.length, vectorizer.statistics.records) == (100, 2500, 50)


def test_a_narrow_sketch_is_never_low_and_seldom_far_too_high():
    records = corpus(2000)
    df = Counter(feature for record in records for feature in record)
    sketch, other = (CountMinSketch(width=200, depth=4).fit(half) for half in (records[:1000], records[1000:]))
    sketch.merge(other)
    excess = sketch.query(df) - list(df.values())
    assert excess.min() >= 0 < excess.max()
    assert (excess > math.e * df.total() / 200).mean() <= math.exp(-4)
    sketch.update({"a": 10**15})
    sketch.merge(sketch)
    assert sketch.query(["a"]) == 2**32 - 1


@pytest.mark.parametrize(("kind", "exact", "deviation"), [("log16", 1023, 0.0104), ("log8", 15, 0.21)])
def test_logarithmic_counters_are_exact_at_first_and_unbiased_after(kind, exact, deviation):
    features = [f"f{i}" for i in range(400)]
    sketch, small = (CountMinSketch(sketch=kind, width=2**14, depth=4) for _ in range(2))
    sketch.update(dict.fromkeys(features, 10**6) | {"few": exact, "many": 1e18})
    assert sketch.query(["few", "many", "none"]).tolist() == [exact, 2**32 - 1, 0]
    ratios = sketch.query(features) / 10**6
    assert ratios.mean() == pytest.approx(1, abs=deviation / 5)
    assert ratios.std() == pytest.approx(deviation, rel=0.2)

    sketch, small = (CountMinSketch(sketch=kind, width=2**16, depth=1) for _ in range(2))
    sketch.update(dict.fromkeys(features, 100 * exact))
    small.update(dict.fromkeys(features, 2))
    before = sketch.query(features).mean()
    for _ in range(100):
        sketch.merge(small)
    assert sketch.query(features).mean() - before == pytest.approx(200, rel=0.15)


def test_the_last_counter_is_max_count_however_many_are_exact():
    sketch = CountMinSketch(sketch="log8", num_reserved=240, width=64)
    values = np.asarray(sketch.struct.held["values"])
    steps = np.diff(values[240:])
    np.testing.assert_allclose(steps[1:] / steps[:-1], steps[1], rtol=1e-6)
    assert values[-1] == 2**32 - 1


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: Vectorizer("tfidf"), "needs document frequencies"),
        (lambda: Vectorizer("tf", min_df=2), "need document frequencies"),
        (lambda: Vectorizer("tfidf", 8, CountMinSketch()), "of 0 records"),
        (lambda: Vectorizer(filter_out=False), "too few"),
        (lambda: Vectorizer(temperature=0), "temperature is 0"),
        (lambda: Vectorizer(dims=0), "dims is 0"),
        (lambda: Vectorizer(minDF=1), "unknown option"),
        (lambda: Vectorizer.fit(THREE[:2]), "at least 3 records"),
        (lambda: Vectorizer.fit(THREE, min_df=4), "at most the number of records"),
        (lambda: Vectorizer.fit(THREE, min_df=3), "no feature in any"),
        (lambda: Vectorizer()([{"a": -1}]), "'a' is -1"),
        (lambda: Vectorizer()([{"a": math.inf}]), "'a' is inf"),
        (lambda: Vectorizer()([{"a": "many"}]), "not a finite number"),
        (lambda: Vectorizer()([{1: 1}]), "expected a str or bytes"),
        (lambda: Vectorizer()(["some text"]), "a record is a str"),
        (lambda: Vectorizer()(sparse.eye_array(3), ["a"]), "expected 3"),
        (lambda: Vectorizer(temperature=0.001)([{"a": 1000}]), "out of range"),
        (lambda: project(sparse.csr_array([[math.nan]]), 8), "has nan"),
        (lambda: project(sparse.csr_array([[1e300]]), 8), "out of range"),
        (lambda: project(np.eye(2), 8), "sparse matrix"),
        (lambda: min_dims(10, 1), "epsilon is 1"),
        (lambda: CountMinSketch().merge(CountMinSketch(depth=2)), "cannot be merged"),
        (lambda: CountMinSketch(width=2**28), "the limit is"),
    ],
)
def test_bad_input_is_refused(attempt, message):
    with pytest.raises(PgvecError, match=message):
        attempt()
