"""Tables that strain the passes, and how their models must agree with those from memory."""

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal

import polars_outliers as po

ROWS = 200_000
SHAPES = ["giant", "few", "tiny", "mixed", "sorted", "drifting", "ties", "nulls"]
LEVELS = [po.IQR(), po.Auto(), po.MAD(), po.Percentile(interpolation="nearest"), po.Range(0)]


def table(shape):
    rng = np.random.default_rng(SHAPES.index(shape))
    g = rng.integers(0, {"giant": 1, "tiny": 10_000}.get(shape, 2), ROWS)
    if shape == "mixed":
        g = np.where(g, rng.integers(1, 3000, ROWS), 0)
    x = rng.normal(size=ROWS) + (np.arange(ROWS) / 5000 if shape == "drifting" else 0)
    y = 1 + 2 * x + rng.normal(size=ROWS) + 30 * (rng.random(ROWS) < 0.05)
    if shape == "ties":
        x, y = x.round(), (y / 2).round()
    frame = pl.DataFrame({"g": g, "x": x, "y": y}).with_columns(pl.format("k{}", "g").alias("g"))
    if shape == "nulls":
        odd = pl.Series(rng.integers(0, 20, ROWS))
        frame = frame.with_columns(
            g=pl.when(pl.col("g") != "k0").then("g"),
            x=pl.when(odd != 3).then("x"),
            y=pl.when(odd == 0).then(np.nan).when(odd == 1).then(np.inf).when(odd > 2).then("y"),
        )
    return frame.sort("y") if shape == "sorted" else frame


def check_levels(fit, frame):
    options = {"by": "g", "rule": LEVELS, "fallback": "overall"}
    expected = po.fit(frame, ["x", "y"], backend="polars", **options).fences
    assert_frame_equal(fit(["x", "y"], **options).fences, expected, check_exact=True)


def check_close(fit, frame, rule):
    expected = po.fit(frame, "y", by="g", rule=rule).fences
    assert_frame_equal(fit("y", by="g", rule=rule).fences, expected, rel_tol=1e-9, abs_tol=1e-11)


def check_robust(fit, frame):
    rule = po.RobustFit("x")
    models = fit("y", by="g", rule=rule), po.fit(frame, "y", by="g", rule=rule)
    middle = (pl.col("y_lower") + pl.col("y_upper")) / 2
    squares = ((pl.col("y") - middle) ** 2).alias("squares")
    rows = [
        model.bounds(frame).select("g", squares).filter(pl.col("squares").is_finite())
        for model in models
    ]
    smallest = pl.col("squares").sort().head(pl.len() - pl.len() // 4).sum()
    objectives = [each.group_by("g").agg(smallest).sort("g") for each in rows]
    assert objectives[0].height
    assert_frame_equal(*objectives, rel_tol=1e-3)
