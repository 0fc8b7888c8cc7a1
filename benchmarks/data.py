"""Seeded inputs, and one bare read of each kind."""

import os
from dataclasses import dataclass

import numpy as np
import polars as pl
import polars.selectors as cs

TOY = os.environ.get("BENCH_SCALE") == "toy"
BAD_SHARE = 0.01


def size(full, toy=None):
    """Give a count at the scale of this run."""
    return (toy or max(full // 1000, 2)) if TOY else full


def measurements(rng, rows):
    """Normal values, of which one in a hundred lies ten times as far out."""
    values = rng.standard_normal(rows)
    values[rng.integers(0, rows, int(rows * BAD_SHARE))] *= 10
    return values


def even_keys(rng, rows, groups):
    """Shuffled keys of equal groups, so that none is too small to judge."""
    return rng.permutation(rows) % groups


@dataclass(frozen=True)
class Shape:
    """A table to flag. `keys` is "integer", "text", "two" or "zipf".

    The `noise` puts 1.5% of the values beyond the fences if "normal", 3.6% if "heavy", and 10% if
    "wild".
    """

    rows: int = 5_000_000
    width: int = 8
    groups: int = 100
    keys: str = "integer"
    nulls: float = 0
    integers: bool = False
    noise: str = "normal"

    @property
    def by(self):
        if not self.groups:
            return []
        return ["key", "other_key"] if self.keys == "two" else ["key"]

    @property
    def columns(self):
        return [f"x{i}" for i in range(size(self.width, toy=min(self.width, 20)))]

    def frame(self):
        rng = np.random.default_rng(0)
        rows = size(self.rows, toy=max(self.rows // 1000, 1000))
        values = {name: self._column(rng, rows) for name in self.columns}
        return pl.DataFrame(self._keys(rng, rows) | values)

    def _column(self, rng, rows):
        freedom = {"heavy": 5, "wild": 1.6}.get(self.noise)
        values = rng.standard_t(freedom, rows) if freedom else measurements(rng, rows)
        column = pl.Series((values * 1000).astype(np.int64) if self.integers else values)
        return column.set(pl.Series(rng.random(rows) < self.nulls), None) if self.nulls else column

    def _keys(self, rng, rows):
        if not self.groups:
            return {}
        groups = size(self.groups, toy=max(self.groups // 1000, 20))
        if self.keys == "zipf":
            weights = 1 / np.arange(1, groups + 1)
            return {"key": rng.choice(groups, rows, p=weights / weights.sum())}
        codes = even_keys(rng, rows, groups)
        if self.keys == "text":
            return {"key": pl.Series([f"store-{i:05}" for i in range(groups)]).gather(codes)}
        if self.keys == "two":
            return {"key": codes // 10, "other_key": codes % 10}
        return {"key": codes}


def regression(rows, predictors, bad=0.05, order="C"):
    """Give X, y and the true coefficients. The `bad` share of y is shifted upwards."""
    rng = np.random.default_rng(0)
    if order == "C":
        X = rng.standard_normal((rows, predictors))
    else:
        X = rng.standard_normal((predictors, rows)).T
    coef = np.linspace(1, 2, predictors)
    y = X @ coef + 3 + rng.standard_normal(rows)
    shifted = rng.random(rows) < bad
    y[shifted] += rng.uniform(10, 50, shifted.sum())
    return X, y, coef


def grouped_regression(groups, rows_each, bad=0.05):
    """Give a shuffled frame of `key`, `a`, `b` and `y`, with a level for each group."""
    X, y, _ = regression(groups * rows_each, 2, bad, order="F")
    key = even_keys(np.random.default_rng(1), len(y), groups)
    return pl.DataFrame({"key": key, "a": X[:, 0], "b": X[:, 1], "y": y + key % 7})


def correlated(rows, columns, bad=0.05):
    """Give rows of related normal columns, and the mask of those that have one cell far off."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, columns))
    X += 2 * rng.standard_normal((rows, 1))
    wrong = rng.random(rows) < bad
    X[wrong, rng.integers(0, columns, wrong.sum())] += rng.uniform(15, 50, wrong.sum())
    return X, wrong


def read_frame(frame):
    """Read every value once, on all cores. Short text lies beside its length."""
    return frame.lazy().select(cs.numeric().sum(), cs.string().str.len_bytes().sum()).collect()


def read_arrays(*arrays):
    """Read every value once, on all cores, through BLAS."""
    return [array.ravel("K") @ array.ravel("K") for array in arrays]
