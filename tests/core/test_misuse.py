"""Misuse raises an OutlierError at the call, and the message names the argument or column."""

import re
from datetime import date

import numpy as np
import polars as pl
import pytest

import polars_outliers as po
from tests.core.support import INF, NAN, B

FRAME = pl.LazyFrame({"price": B, "size": B, "text": "a", "yes": True, "many": [[1]] * 5})
X, Y = np.arange(20.0), np.arange(20.0) ** 2


def test_it_is_a_value_error():
    assert issubclass(po.OutlierError, ValueError)


@pytest.mark.parametrize(
    ("rule", "argument", "values"),
    [
        *[
            (rule, "k", [-1, NAN, INF, "1.5", None, True])
            for rule in (po.IQR, po.MAD, po.ZScore, po.AdjustedIQR)
        ],
        (po.IQR, "tail", ["left", None]),
        (po.IQR, "interpolation", ["cubic"]),
        (po.IQR, "min_rows", [-1, 2.5, "4"]),
        (po.IQR, "min_spread", [-1, NAN]),
        (po.Percentile, "lower", [-0.1, 5, 0.995, NAN]),
        (po.Range, "lower", [None, NAN, "0"]),
        (lambda lower: po.Range(lower, 5), "lower", [6]),
        (lambda trim: po.TrimFit("x", trim), "trim", [-0.1, 0.51, 10, NAN, None]),
        (lambda rounds: po.TrimFit("x", 0.1, rounds), "rounds", [0, -1, 1.5]),
        (po.RobustFit, "on", [[], None, 3, ["x", "x"], pl.col("x")]),
        (lambda cutoff: po.RobustFit("x", cutoff=cutoff), "cutoff", [0, -1, NAN]),
        (lambda seed: po.RobustFit("x", seed=seed), "seed", [-1, 0.5, None]),
    ],
)
def test_rules_are_checked_when_built(rule, argument, values):
    for value in values:
        with pytest.raises(po.OutlierError, match=argument):
            rule(**{argument: value})


def test_rules_are_frozen_values():
    assert {po.RobustFit(on="x"), po.RobustFit(on=["x"])} == {po.RobustFit(on=("x",))}
    with pytest.raises(AttributeError):
        po.IQR().k = 3


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"columns": "prize"}, "prize.*price"),
        ({"columns": "text"}, "text"),
        ({"columns": "yes"}, "yes"),
        ({"columns": "many"}, "many"),
        ({"columns": []}, "columns"),
        ({"columns": 3}, "columns"),
        ({"columns": pl.col("price") + 1}, "columns"),
        ({"by": "shop"}, "shop"),
        ({"columns": "price", "by": "price"}, "price"),
        ({"rule": "iqr"}, "rule"),
        ({"rule": po.IQR}, "rule"),
        ({"rule": []}, "rule"),
        ({"rule": {"prize": po.IQR()}}, "prize"),
        ({"rule": {"price": po.IQR()}, "columns": "size"}, "columns"),
        ({"rule": po.Range(date(2024, 1, 1))}, "price"),
        ({"rule": po.RobustFit(on="weight")}, "weight"),
        ({"rule": po.RobustFit(on="text")}, "text.*by"),
        ({"rule": po.RobustFit(on="price"), "columns": "price"}, "price"),
        ({"backend": "gpu"}, "backend"),
        ({"fallback": "global"}, "fallback"),
    ],
    ids=lambda case: re.sub(" at 0x.*?>", ">", str(case)),
)
def test_verbs_refuse_before_collect(options, named):
    for verb in (po.fit, po.fences, po.flag, po.outliers, po.summary):
        with pytest.raises(po.OutlierError, match=named):
            verb(FRAME, **options)


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda: po.clean(FRAME, action="drop"), "columns"),
        (lambda: po.clean(FRAME, "price", action="remove"), "action"),
        (lambda: po.clean(FRAME, "price", action="drop", keep=pl.col("size")), "keep"),
        (lambda: po.clean(FRAME, "price", action="drop", keep=pl.col("vip")), "keep"),
        (lambda: po.outliers(FRAME, label="name"), "name"),
        (lambda: po.flag(FRAME, suffix=None), "suffix"),
        (lambda: po.flag(FRAME.select("text")), "column"),
        (lambda: po.flag([1, 2, 3]), "frame"),
        (lambda: po.fit(FRAME).flag(FRAME.drop("size")), "size"),
        (lambda: po.fit(FRAME, by="text").flag(FRAME.drop("text")), "text"),
        (lambda: po.fit(FRAME).flag(FRAME.cast({"size": pl.String})), "size"),
        (lambda: po.fit(FRAME).flag(FRAME.cast({"size": pl.Date})), "size"),
        (lambda: po.is_outlier("price", po.RobustFit(on="size")), "regression"),
    ],
)
def test_other_misuse(call, named):
    with pytest.raises(po.OutlierError, match=named):
        call()


@pytest.mark.parametrize("fit", ["trim_fit", "robust_fit"])
@pytest.mark.parametrize(
    ("x", "y", "options", "named"),
    [
        (X, Y[:-1], {}, "20.*19|19.*20"),
        (X.reshape(5, 2, 2), Y[:5], {}, "X"),
        (X, np.c_[Y, Y], {}, "y"),
        (np.array(list("abcdefghijklmnopqrst")), Y, {}, "X"),
        (X + 1j, Y, {}, "X"),
        (X, Y, {"trim": 0.6}, "trim"),
        (X[:0], Y[:0], {}, "rows"),
        (X[:1], Y[:1], {}, "rows"),
        (X, Y * NAN, {}, "rows"),
        (X * 0 + 0.1, Y, {}, "singular|constant|collinear"),
        (np.c_[X, 0.1 * X + 3], Y, {}, "singular|constant|collinear"),
    ],
)
def test_arrays(fit, x, y, options, named):
    with pytest.raises(po.OutlierError, match=named):
        getattr(po, fit)(x, y, **options)


def test_robust_fit_needs_more_than_two_rows_per_coefficient():
    with pytest.raises(po.OutlierError, match="rows"):
        po.robust_fit(X[:4], Y[:4])
    assert len(po.robust_fit(X[:5], Y[:5]).kept) == 5


def test_predict_needs_the_same_predictors():
    with pytest.raises(po.OutlierError, match="X"):
        po.trim_fit(X, Y).predict(np.ones((3, 2)))
