"""Seeded property tests of the level rules against their twins in naive.py."""

import numpy as np
import polars as pl
import pytest

import polars_outliers as po
from tests import naive
from tests.core.support import INF, NAN, each

SHAPES = {
    "heavy": lambda rng, n: rng.standard_t(2, n),
    "skewed": lambda rng, n: -rng.lognormal(0, 2, n),
    "ties": lambda rng, n: np.round(rng.standard_t(2, n) * 2),
    "two_values": lambda rng, n: rng.choice([1.0, 2.0], n, p=[0.75, 0.25]),
    "mostly_zero": lambda rng, n: rng.exponential(9, n) * (rng.random(n) < 0.3),
    "constant": lambda rng, n: np.full(n, 0.1),
    "sorted": lambda rng, n: np.sort(rng.standard_t(2, n)),
    "falling": lambda rng, n: -np.sort(np.round(rng.normal(0, 50, n))),
    "periodic": lambda rng, n: np.arange(n) % 64 + 1000.0 * (np.arange(n) % 32 == 0),
    "two_clusters": lambda rng, n: rng.normal(size=n) + 1e6 * (np.arange(n) < n // 4),
    "gaps": lambda rng, n: np.where(
        rng.random(n) < 0.4, rng.choice([NAN, INF, -INF], n), rng.normal(size=n)
    ),
}
INTERPOLATIONS = ["linear", "lower", "higher", "nearest", "midpoint", "equiprobable"]


def sample(rng, sizes, dtype, shuffle):
    """A group of each size and shape. Values that the type can't hold become null."""
    parts = [shape(rng, n) for n in sizes for shape in SHAPES.values()]
    keys = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    frame = pl.DataFrame({"g": keys, "x": np.concatenate(parts)}).cast({"x": dtype}, strict=False)
    return frame[rng.permutation(frame.height)] if shuffle else frame


def assert_like_twin(run, frame, rule, by="g"):
    fences = run(po.fences, frame, "x", by=by, rule=rule)
    flags = run(po.flag, frame, "x", by=by, rule=rule)["x_outlier"].to_numpy()
    everything, keys = frame["x"].cast(pl.Float64).to_numpy(), frame["g"].to_numpy()
    epsilon = 2.0**-23 if frame.schema["x"] == pl.Float32 else 2.0**-52
    assert fences.height == frame["g"].n_unique()
    for found in fences.iter_rows(named=True):
        rows = keys == found.get("g", keys[0])
        values = everything[rows]
        twin = naive.level_fences(values, rule)
        assert (found["n"], found["status"]) == (twin.n, twin.status), found
        size = np.nansum(np.abs([twin.lower, twin.upper]))
        shown = np.array([found["lower"], found["upper"]], dtype=float)
        np.testing.assert_allclose(shown, [twin.lower, twin.upper], 0, 1e-11 * size)
        # Between these two distances from a fence, either verdict is within rounding error.
        must, may = (
            np.logical_or(*naive.beyond(values, twin, rule, slack))
            for slack in (200 * epsilon * size, 0)
        )
        assert (must <= flags[rows]).all(), found
        assert (flags[rows] <= may).all(), found


def random_rule(rng, kind):
    options = {
        "interpolation": str(rng.choice(INTERPOLATIONS)),
        "min_rows": int(rng.integers(2, 9)),
    }
    if kind is po.Range:
        return po.Range(*[(-2, 3.5), (None, 1), (0, None)][rng.integers(3)])
    if kind is po.Percentile:
        return po.Percentile(rng.choice([0, 0.01, 0.25]), rng.choice([0.5, 0.9, 1]), **options)
    if kind is po.Auto:
        tail = str(rng.choice(["both", "both", "lower", "upper"]))
        return po.Auto(rng.choice([1, 2.5]), tail, int(rng.integers(5, 9)))
    if kind is po.ZScore:
        del options["interpolation"]
    options["tail"] = str(rng.choice(["both", "both", "lower", "upper"]))
    return kind(k=rng.choice([0.7, 1.5, 3]), min_spread=[None, 0, 2][rng.integers(3)], **options)


@each("kind", [po.IQR, po.Auto, po.MAD, po.ZScore, po.AdjustedIQR, po.Percentile, po.Range])
@pytest.mark.parametrize("seed", range(6))
def test_small_groups(run_both, kind, seed):
    rng = np.random.default_rng([seed, len(kind.__name__)])
    dtype = [pl.Float64, pl.Float32, pl.Int32, pl.Float64, pl.UInt16, pl.Decimal(18, 3)][seed]
    frame = sample(rng, [*rng.integers(1, 14, 4), *rng.integers(14, 200, 2)], dtype, seed % 2)
    assert_like_twin(run_both, frame, random_rule(rng, kind))


@each("interpolation", INTERPOLATIONS)
def test_every_interpolation_at_every_small_size(run_both, interpolation):
    keys = np.repeat(np.arange(42), np.arange(42))
    frame = pl.DataFrame({"g": keys, "x": np.random.default_rng(0).normal(size=len(keys))})
    for rule in (po.IQR, po.MAD, po.Percentile):
        assert_like_twin(run_both, frame, rule(interpolation=interpolation, min_rows=3))


@each("rule", [po.IQR(), po.Auto(), po.MAD(), po.ZScore(), po.Percentile(0.0001, 0.999)])
@pytest.mark.parametrize(
    ("dtype", "shuffle"), [(pl.Float64, False), (pl.Float32, True), (pl.Int64, True)], ids=str
)
def test_large_groups(run_both, rule, dtype, shuffle):
    frame = sample(np.random.default_rng(1), [7, 36_001], dtype, shuffle)
    assert_like_twin(run_both, frame, rule)


@each("shape", SHAPES)
def test_one_large_column(run_both, shape):
    frame = pl.DataFrame({"g": 0, "x": SHAPES[shape](np.random.default_rng(2), 300_000)})
    for rule in (po.IQR(), po.Auto(), po.MAD()):
        assert_like_twin(run_both, frame, rule, by=None)


def test_the_medcouple_of_larger_groups(run_both):
    frame = sample(np.random.default_rng(3), [700, 1001], pl.Float64, True)
    assert_like_twin(run_both, frame, po.AdjustedIQR(min_spread=0))


@pytest.mark.parametrize(
    "key",
    [
        pl.col("g"),
        pl.col("g") * 10**12 - 10**15,
        pl.col("g").cast(pl.UInt16),
        pl.col("g").cast(pl.String),
        pl.col("g").cast(pl.String).cast(pl.Categorical),
        pl.col("g").cast(pl.Date),
        pl.col("g") / 7,
    ],
    ids=["dense", "sparse", "narrow", "text", "categorical", "date", "float"],
)
@pytest.mark.filterwarnings("ignore::polars_outliers.UnjudgedWarning")
def test_the_back_ends_agree_on_many_groups_in_many_chunks(key):
    rng = np.random.default_rng(4)
    n = 200_000
    frame = pl.DataFrame(
        {"g": rng.zipf(1.2, n) % 9000, "h": rng.random(n) < 0.1, "x": rng.standard_t(2, n)}
    ).with_columns(g=pl.when(pl.col("g") != 3).then(key), y=pl.col("x").cast(pl.Int32))
    frame = pl.concat([frame[5:70_001], frame[:0], frame[90_000:]], rechunk=False)
    for by in ("g", ["h", "g"]):
        native = po.flag(frame.lazy(), by=by, backend="polars").collect()
        assert native.equals(po.flag(frame.lazy(), by=by, backend="numba").collect())
