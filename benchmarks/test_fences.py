import re
import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest

import polars_outliers as po
from benchmarks.data import Shape, read_frame, size
from benchmarks.peers.auto import AUTO_PLANS
from benchmarks.peers.fences import PEERS, assert_same_flags
from benchmarks.row import wanted
from benchmarks.table import FORMS, NATIVE, RULE_NAMES

SHAPES = {
    "100_groups": Shape(),
    "heavy_tails": Shape(noise="heavy"),
    "no_groups": Shape(groups=0),
    "10k_groups": Shape(groups=10_000),
    "500k_groups": Shape(groups=500_000),
    "text_keys": Shape(keys="text"),
    "two_keys": Shape(keys="two"),
    "zipf": Shape(groups=10_000, keys="zipf"),
    "nulls": Shape(nulls=0.1),
    "integers": Shape(integers=True),
    "wide": Shape(rows=200_000, width=500),
}
# All peers run on the first two shapes. On the others, those that are left out took 1.15 times as
# long as the best, or far more.
_LISTS = "list join|struct window"
CONTENDERS = {
    "100_groups": "",
    "no_groups": "",
    "10k_groups": f"{_LISTS}|pandas",
    "500k_groups": "list join .in-memory|plain window .streaming",
    "wide": "list join",
}


@pytest.mark.parametrize("key", SHAPES)
def test_flag(row, key):
    shape, contenders = SHAPES[key], CONTENDERS.get(key, _LISTS)
    peers = [name for name in PEERS if re.search(contenders, name) and wanted(name)]
    row.settle_seconds = 0
    frame, columns, by = shape.frame(), shape.columns, shape.by

    def native(engine):
        return po.flag(frame.lazy(), columns, by=by, backend="polars").collect(engine=engine)

    row.race(
        lambda: po.flag(frame, columns, by=by),
        {name: PEERS[name](frame, columns, by) for name in peers},
        same=assert_same_flags,
        read=lambda: read_frame(frame),
        variants={name: partial(native, engine) for engine, name in NATIVE.items()},
        fewest=2,
    )
    with warnings.catch_warnings(action="ignore", category=po.UnjudgedWarning):
        row.fixed_cost(lambda few: po.flag(few, columns, by=by), frame)


@pytest.mark.parametrize("by", [[], ["key"]], ids=["ungrouped", "grouped"])
def test_peers_treat_missing_and_infinite_values_as_we_do(by):
    values = [10, 11, 12, 13, 17, None, np.nan, np.nan, np.inf, np.inf, -np.inf]
    frame = pl.DataFrame({"key": 1, "x": pl.Series(values, dtype=pl.Float64)})
    for prepare in PEERS.values():
        assert_same_flags(po.flag(frame, "x", by=by), prepare(frame, ["x"], by)())


def reformed(frame, form):
    values, whole = cs.float(), (cs.float() * 1e6).cast(pl.Int64)
    match form:
        case "Float32":
            return frame.cast({values: pl.Float32})
        case "Decimal":
            return frame.cast({values: pl.Decimal(18, 4)})
        case "Datetime":
            return frame.with_columns(whole.cast(pl.Datetime))
        case "50 chunks":
            return pl.concat(frame.iter_slices(len(frame) // 50), rechunk=False)
        case "sorted keys":
            return frame.sort("key")
        case "Categorical keys":
            return frame.with_columns(pl.col("key").cast(pl.String).cast(pl.Categorical))


def assert_native_flags(frame, **options):
    """Check a column of a few groups against Polars."""
    few = pl.col("key").is_in(frame["key"].head(3).implode())
    ours = po.flag(frame, "x0", by="key", **options).filter(few)
    assert_same_flags(ours, po.flag(frame.filter(few), "x0", by="key", backend="polars", **options))


def test_flag_forms(row):
    shape = Shape(width=4, noise="heavy")
    frame = shape.frame()
    flag = partial(po.flag, columns=shape.columns, by="key")
    frames = {form: reformed(frame, form) for form in FORMS}
    variants = {form: partial(flag, own) for form, own in frames.items()}
    row.race(partial(flag, frame), variants=variants, read=lambda: read_frame(frame), fewest=2)
    for own in frames.values():
        assert_native_flags(own)


@pytest.mark.filterwarnings("ignore::polars_outliers.UnjudgedWarning")
@pytest.mark.parametrize("groups", [100, 10_000], ids=["100_groups", "10k_groups"])
def test_flag_rules(row, groups):
    shape = Shape(width=4, groups=groups, noise="heavy")
    frame = shape.frame().with_columns((cs.float() / 4).exp())
    flag = partial(po.flag, frame, shape.columns, by="key")
    rules = po.IQR(log=True), po.MAD(), po.MAD(log=True), po.ZScore(), po.Percentile()
    named = dict(zip(RULE_NAMES, (*rules, po.AdjustedIQR()), strict=True))
    variants = {name: partial(flag, rule=rule) for name, rule in named.items()}
    row.race(flag, variants=variants, read=lambda: read_frame(frame), fewest=2)
    for rule in named.values():
        assert_native_flags(frame, rule=rule)


@pytest.mark.parametrize("shape", ["no_groups", "100_groups", "10k_groups", "500k_groups"])
def test_flag_auto(row, shape):
    shape = replace(SHAPES[shape], width=4, noise="heavy")
    # Half of the columns are amounts, which are judged by ratios.
    frame = shape.frame().with_columns((pl.col(shape.columns[::2]) / 4).exp())
    flag = partial(po.flag, frame, shape.columns, by=shape.by)
    # In many groups, the plans without lists take twice as long as the best, or more.
    names = [name for name in AUTO_PLANS if shape.groups <= 100 or "list" in name]
    peers = {name: AUTO_PLANS[name](frame, shape.columns, shape.by) for name in names}

    def same(ours, theirs):
        if theirs is not None:
            assert_same_flags(ours, theirs)

    def iqr():
        flag()

    with warnings.catch_warnings(action="ignore", category=po.UnjudgedWarning):
        auto = partial(flag, rule=po.Auto())
        row.race(auto, peers, same, lambda: read_frame(frame), {"IQR": iqr}, fewest=2)


def test_medcouple(row):
    values = np.random.default_rng(0).lognormal(size=size(1_000_000))
    frame = pl.DataFrame({"x": values})
    fences = row.race(
        lambda: po.fences(frame, rule=po.AdjustedIQR()),
        {"one NumPy sort": lambda: np.sort(values), "one Polars sort": frame["x"].sort},
        read=lambda: read_frame(frame),
    )
    # By its definition, half of the pairs across the median are skewed by no more than it.
    skew = fences["medcouple"].item()
    below, above = np.split(np.sort(values) - np.median(values), 2)
    pairs = np.searchsorted(above, -below * (1 + skew) / (1 - skew)).sum()
    assert abs(pairs - len(below) * len(above) / 2) <= 2
