"""Trimmed and robust regression in other tools."""

import subprocess
from pathlib import Path

import numpy as np
import polars as pl
import polars_ds as pds
from sklearn.linear_model import LinearRegression


def _worst(residuals, trim):
    """Mark the `trim` share of rows with the largest residuals, by selection."""
    sizes = np.abs(residuals, out=residuals)
    last = len(sizes) - int(trim * len(sizes)) - 1
    return sizes > np.partition(sizes, last)[last]


def _moments(X, y):
    """Give the normal equations of a line with an intercept, which comes last, copying nothing."""
    sums = np.ones(len(y)) @ X
    gram = np.block([[X.T @ X, sums[:, None]], [sums, len(y)]])
    return gram, np.append(y @ X, y.sum())


def trim_in_numpy(X, y, trim, rounds):
    """One BLAS Gram matrix, from which each round subtracts its trimmed rows."""
    gram, moment = _moments(X, y)
    line = np.linalg.solve(gram, moment)
    residuals = np.empty_like(y)
    for _ in range(rounds):
        if X.shape[1] == 1:
            np.multiply(X[:, 0], line[0], out=residuals)
        else:
            np.matmul(X, line[:-1], out=residuals)
        residuals += line[-1]
        residuals -= y
        rows = np.flatnonzero(_worst(residuals, trim))
        trimmed = X.take(rows, axis=0) if X.flags.c_contiguous else X.T.take(rows, axis=1).T
        less_gram, less_moment = _moments(trimmed, y.take(rows))
        line = np.linalg.solve(gram - less_gram, moment - less_moment)
    return line


def trim_in_sklearn(X, y, trim, rounds):
    model = LinearRegression().fit(X, y)
    for _ in range(rounds):
        kept = ~_worst(y - model.predict(X), trim)
        model = LinearRegression(copy_X=False).fit(X[kept], y[kept])
    return line_of(model)


def line_of(model):
    return np.append(model.coef_, model.intercept_)


def assert_same_line(ours, theirs):
    np.testing.assert_allclose(np.append(ours.coef, ours.intercept), theirs, rtol=1e-6, atol=1e-9)


def trim_in_polars_ds(frame, trim, engine):
    """Fit, trim, refit and flag in each group of `data.grouped_regression`."""
    line = pds.lin_reg("a", "b", target="y", add_bias=True).alias("line")
    a, b, level = (pl.col("line").list.get(i).alias(name) for i, name in enumerate("ABC"))
    size = (pl.col("y") - pl.col("A") * pl.col("a") - pl.col("B") * pl.col("b") - pl.col("C")).abs()
    # Quicker than ranking, and the same cut where trim times the group's size is a whole number.
    worst = pl.col("size") > pl.col("size").quantile(1 - trim, "lower").over("key")

    def judge(fitted_on):
        lines = fitted_on.group_by("key").agg(line).select("key", a, b, level)
        rows = frame.lazy().join(lines, on="key", maintain_order="left").with_columns(size=size)
        return rows.select(*frame.columns, y_outlier=worst)

    return judge(judge(frame.lazy()).filter(~pl.col("y_outlier"))).collect(engine=engine)


def lts_in_r(X, y, sizes, folder):
    """Run ltsReg on consecutive groups of these sizes. Give its seconds and the lines.

    R times itself, so its start-up and the exchange of data don't count.
    """
    np.column_stack([X, y, np.repeat(np.arange(len(sizes)), sizes)]).tofile(folder / "rows")
    script = Path(__file__).with_name("lts.R")
    command = ["Rscript", script, folder, *map(str, X.shape)]
    seconds = float(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return seconds, np.roll(np.fromfile(folder / "lines").reshape(len(sizes), -1), -1, axis=1)
