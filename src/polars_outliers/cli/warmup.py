"""Compiling every kernel ahead of its first use, by small jobs that take each route."""

import warnings

import numpy as np
import polars as pl

import polars_outliers as po
from polars_outliers.io.text.patch import Splices
from polars_outliers.io.text.records import PlainRecords
from polars_outliers.rules import Rule

# Enough for groups to be measured as large ones: in memory, by passes, and for lines.
_ROWS, _PASSED_ROWS, _LINE_ROWS = 530_000, 140_000, 80_000


def compile_kernels() -> None:
    """Compile all kernels for this processor, or load those that the cache has."""
    frame = _frame()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        _levels(frame)
        _others(frame.head(_LINE_ROWS))
    _text()


def _frame() -> pl.DataFrame:
    rng, row = np.random.default_rng(0), np.arange(_ROWS)
    x, noise = (row % 50).astype(np.float64), rng.normal(size=_ROWS)
    return pl.DataFrame(
        {
            "few": row % 3,
            "many": pl.Series(row % 800).cast(pl.String),
            "time": pl.Series(rng.permutation(_ROWS)).cast(pl.Datetime("ms")),
            "x": x,
            "noisy": np.where(row == 5, np.nan, 2 * x + noise + 99 * (row % 97 == 3)),
            "rounded": np.round(2 * x + 0.7 * noise),
            "exact": 2 * x + 99 * (row == 3),
            "piled": np.where(row % 3 == 0, 7, 2 * x + noise),
            "zeros": np.where(row % 9 == 0, noise, 0),
        }
    )


def _text() -> None:
    records, first = PlainRecords(b"1,2\n", ","), np.zeros(1, np.intp)
    Splices(*records.cells(first, first), np.array([b"3"])).apply(records.data, use_kernels=True)


def _levels(frame: pl.DataFrame) -> None:
    rules: list[Rule] = [po.IQR(), po.MAD(log=True), po.MAD(), po.ZScore(), po.AdjustedIQR()]
    for rule in rules:
        for by in (None, "few", "many"):
            for rows in (frame.head(2000), frame):
                po.outliers(rows, ["noisy", "zeros"], by=by, rule=rule, backend="numba")
    for by in (None, "few", "many"):
        model = po.fit(frame.head(_PASSED_ROWS), "noisy", by=by, rule=rules[:4], memory="1MiB")
        model.summary(frame, backend="numba")
    for dtype in (pl.Float32(), pl.Int64(), pl.Int32(), pl.Decimal(18, 2)):
        for by in (None, "few", "many"):
            po.outliers(frame.cast({"x": dtype}), "x", by=by, backend="numba")


def _others(frame: pl.DataFrame) -> None:
    responses = ["noisy", "rounded", "exact", "piled"]
    for rule in (po.RobustFit("x"), po.TrimFit("x", 0.1)):
        po.fit(frame, "noisy", rule=rule, memory="1MiB")
    for rows in (frame.head(200), frame):
        for name in responses:
            po.robust_fit(rows["x"].to_numpy(), rows[name].to_numpy())
        po.trim_fit(rows["x"].to_numpy(), rows["noisy"].to_numpy(), rounds=3)
        for by in (None, "few"):
            for line in (po.RobustFit("x"), po.TrimFit("x", 0.1)):
                po.outliers(rows, responses, by=by, rule=line)
            po.outliers(rows, ["x", "noisy", "rounded"], by=by, rule=po.MCD())
            po.outliers(rows, "noisy", by=by, rule=po.ESD())
            for window in (po.Hampel(), po.Hampel(5001), po.Hampel("1s")):
                po.outliers(rows, responses, by=by, order_by="time", rule=window)
            po.outliers(rows, responses, by=by, rule=po.Hampel())
