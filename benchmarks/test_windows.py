"""Moving windows and fills, on 2M rows."""

from functools import partial

import bottleneck
import numpy as np
import polars as pl
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from polars.testing import assert_series_equal

import polars_outliers as po
from benchmarks.data import even_keys, measurements, size

ROWS = size(2_000_000)
# The peer sorts this many values at a time. They stay in cache, which makes it much faster.
TILE = 1 << 16


@pytest.fixture(scope="module")
def frame():
    """A drifting level with noise, read about once a minute, by sensors that take turns."""
    rng = np.random.default_rng(0)
    seconds = np.cumsum(rng.integers(1, 120, ROWS))
    return pl.DataFrame(
        {
            "time": pl.from_epoch(pl.Series(seconds)),
            "key": even_keys(rng, ROWS, size(10_000)),
            "x": 100 + 10 * np.sin(seconds / 1e6) + measurements(rng, ROWS),
        }
    )


def flags(frame, rule, **options):
    return po.flag(frame, "x", rule=rule, **options)["x_outlier"].to_numpy()


def in_bottleneck(values, window):
    """The textbook flags of the rows that have a whole window."""
    half, windows = window // 2, sliding_window_view(values, window)
    medians = bottleneck.move_median(values, window)[window - 1 :]
    mads = np.empty_like(medians)
    for start in range(0, len(mads), TILE // window):
        tile = slice(start, start + TILE // window)
        distances = windows[tile] - medians[tile, None]
        np.abs(distances, out=distances).sort(axis=1)
        mads[tile] = distances[:, half]
    return abs(values[half:-half] - medians) > 3 * 1.4826 * mads


@pytest.mark.parametrize("window", [11, 101])
def test_hampel(row, frame, window):
    half, values = window // 2, frame["x"].to_numpy()
    textbook = partial(flags, frame, po.Hampel(window, min_spread=0))
    expected = in_bottleneck(values, window)
    assert (textbook()[half:-half] == expected).all()

    def same(ours, theirs):
        # The floor only ever takes flags away.
        assert not (ours[half:-half] & ~expected).any()

    row.race(
        partial(flags, frame, po.Hampel(window)),
        {"bottleneck and NumPy": partial(in_bottleneck, values, window)},
        same=same,
        variants={"textbook": textbook},
    )


def test_hampel_shapes(row, frame):
    rule, wide = po.Hampel(), size(10_000, toy=600) + 1
    shuffled = frame.with_row_index().sample(fraction=1, shuffle=True, seed=0)
    variants = {
        "10-minute span": partial(flags, frame, po.Hampel("10m", min_rows=1), order_by="time"),
        "10,000 groups": partial(flags, frame, rule, by="key", order_by="time"),
        "shuffled": partial(flags, shuffled, rule, order_by="time"),
        "shuffled groups": partial(flags, shuffled, rule, by="key", order_by="time"),
        "window 10,001": partial(flags, frame, po.Hampel(wide)),
        "log": partial(flags, frame, po.Hampel(log=True)),
    }
    plain = row.race(partial(flags, frame, rule), variants=variants)
    assert (variants["shuffled"]() == plain[shuffled["index"]]).all()
    assert (variants["shuffled groups"]() == variants["10,000 groups"]()[shuffled["index"]]).all()


@pytest.mark.parametrize("action", ["previous", "interpolate"])
def test_fill(row, frame, action):
    clean = partial(po.clean, frame, "x", by="key", rule=po.MAD())
    fill = pl.col("x").forward_fill() if action == "previous" else pl.col("x").interpolate()
    nulled = clean(action="null")
    row.race(
        partial(clean, action=action),
        {
            "our null, then Polars": lambda: clean(action="null").select(fill.over("key")),
            "Polars' fill alone": lambda: nulled.select(fill.over("key")),
        },
        same=lambda ours, theirs: assert_series_equal(ours["x"], theirs["x"]),
    )
