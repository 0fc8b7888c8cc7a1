"""Charts of large frames: their time beside finding the outliers alone, and their size."""

import numpy as np
import polars as pl
import pytest

import polars_outliers as po
from benchmarks import data
from polars_outliers.plot.report import render

MOST_BYTES = 2_000_000


@pytest.fixture(scope="module")
def frame():
    rng, rows = np.random.default_rng(0), data.size(10_000_000)
    x = data.measurements(rng, rows)
    keys = data.even_keys(rng, rows, data.size(10_000))
    return pl.DataFrame({"key": keys, "x": x, "y": 2 * x + data.measurements(rng, rows)})


def measure(row, draw, find):
    """Time a call that gives a chart's text, and check its count of outliers."""

    def same(text, outliers):
        assert f"{outliers['row'].n_unique():,} outliers in" in text

    size = len(row.race(draw, {"po.outliers": find}, same=same).encode())
    row.note(size=size)
    assert size < MOST_BYTES


def test_plot_box(row, frame):
    measure(row, lambda: po.plot.box(frame, "x").to_json(), lambda: po.outliers(frame, "x"))


def test_plot_box_groups(row, frame):
    measure(
        row,
        lambda: po.plot.box(frame, "x", by="key").to_json(),
        lambda: po.outliers(frame, "x", by="key"),
    )


def test_plot_scatter(row, frame):
    measure(
        row,
        lambda: po.plot.scatter(frame, "x", "y").to_json(),
        lambda: po.outliers(frame, ["x", "y"]),
    )


def test_plot_fit(row, frame):
    rule = po.RobustFit(on="x")
    measure(
        row,
        lambda: po.plot.fit(frame, "y", rule=rule).to_json(),
        lambda: po.outliers(frame, "y", rule=rule),
    )


def test_plot_series(row, frame):
    measure(
        row,
        lambda: po.plot.series(frame, "x", order_by=None).to_json(),
        lambda: po.outliers(frame, "x", rule=po.Hampel()),
    )


def test_plot_report(row, frame):
    measure(
        row,
        lambda: render(frame, po.fit(frame, "x", by="key")),
        lambda: po.outliers(frame, "x", by="key"),
    )
