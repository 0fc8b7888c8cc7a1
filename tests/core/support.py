"""Data and short-hands that several test files use."""

import os
import subprocess
import sys
import warnings
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import polars_outliers as po

ROOT = Path(__file__).parents[2]
INF, NAN = float("inf"), float("nan")

# Its fences are 8 and 16, and only 50 is out.
B = [10, 11, 12, 13, 50]

FLOATS = [pl.Float64, pl.Float32, pl.Float16]
INTEGERS = [pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.Int128, pl.UInt8, pl.UInt32, pl.UInt64]
TEMPORALS = [
    pl.Date,
    pl.Time,
    pl.Datetime("ms"),
    pl.Datetime("us", "Europe/Berlin"),
    pl.Datetime("ns"),
    pl.Duration("ms"),
    pl.Duration("ns"),
]
DTYPES = [*FLOATS, *INTEGERS, pl.Decimal(10, 2), *TEMPORALS]

# Two different keys of each type, then a null one.
KEYS = {
    name: pl.Series("g", [*values, None], dtype)
    for name, values, dtype in [
        ("string", ["", "é"], pl.String),
        ("categorical", ["a", "b"], pl.Categorical),
        ("enum", ["z", "a"], pl.Enum(["unused", "z", "a"])),
        ("boolean", [False, True], pl.Boolean),
        ("int8", [-128, 127], pl.Int8),
        ("int64", [-(2**63), 2**63 - 1], pl.Int64),
        ("uint64", [2**64 - 2, 2**64 - 1], pl.UInt64),
        ("int128", [1, 2**64 + 1], pl.Int128),
        ("float", [0.1, NAN], pl.Float64),
        ("decimal", [Decimal("1.10"), Decimal("1.11")], pl.Decimal(5, 2)),
        ("date", [date(1969, 12, 31), date(2024, 2, 29)], pl.Date),
        ("zoned", [datetime(2024, 1, d, tzinfo=UTC) for d in (1, 2)], pl.Datetime("ns", "CET")),
        ("duration", [timedelta(0), timedelta(1)], pl.Duration("ms")),
        ("time", [time(0), time(12)], pl.Time),
        ("binary", [b"\x00", b"\xff"], pl.Binary),
        ("list", [[1], [1, 2]], pl.List(pl.Int8)),
        ("struct", [{"a": 1}, {"a": 2}], pl.Struct({"a": pl.Int8})),
    ]
}

LEVEL_RULES = [
    po.IQR(),
    po.Auto(),
    po.MAD(),
    po.ZScore(),
    po.Percentile(0.05, 0.95),
    po.Range(-5, 25),
]
LINE_RULES = [po.TrimFit(on="t", trim=0.1), po.RobustFit(on="t")]
RULES = [*LEVEL_RULES, po.AdjustedIQR(), *LINE_RULES]


def each(argument, values):
    """Parametrize over rules or types, with their names as ids."""
    names = [getattr(value, "__name__", str(value).partition("(")[0]) for value in values]
    return pytest.mark.parametrize(argument, values, ids=names)


@dataclass(frozen=True)
class Runner:
    """Calls verbs on one back end, eagerly or on one of Polars' engines, and gives a DataFrame."""

    backend: str
    engine: str

    def __call__(self, verb, frame, *args, **options):
        options["backend"] = self.backend
        with warnings.catch_warnings(action="ignore", category=po.UnjudgedWarning):
            warnings.simplefilter("ignore", po.MovedWarning)
            if self.engine == "eager":
                return verb(frame, *args, **options)
            return verb(frame.lazy(), *args, **options).collect(engine=self.engine)

    def fit(self, frame, *args, **options):
        source = frame if self.engine == "eager" else frame.lazy()
        return po.fit(source, *args, backend=self.backend, **options)

    def flagged(self, frame, column="x", **options):
        """The row numbers of a column's outliers."""
        flags = self(po.flag, frame, column, **options)[f"{column}_outlier"]
        assert flags.null_count() == 0
        return flags.arg_true().to_list()

    def fences(self, frame, column="x", **options):
        """The status and fences of each group."""
        return self(po.fences, frame, column, **options).select("status", "lower", "upper").rows()


def column(values, dtype=None):
    """A frame with the one column x. Temporal values count in steps of their type."""
    if dtype is None:
        return pl.DataFrame({"x": values}, strict=False)
    return pl.DataFrame({"x": values}, strict=False).cast(dtype)


def groups(**values):
    """A frame with the key g and the column x."""
    keys = [key for key, group in values.items() for _ in group]
    return column([x for group in values.values() for x in group]).select(g=pl.Series(keys), x="x")


def three_groups(keys):
    """B, B + 100 and B + 200, interleaved under three keys. The last three rows are out."""
    return pl.DataFrame(
        {"g": keys.gather([0, 1, 2] * 5), "x": [x + shift for x in B for shift in (0, 100, 200)]}
    )


def messy(seed=0, n=600):
    """Two columns and a predictor in uneven groups, with every kind of value and group."""
    rng = np.random.default_rng(seed)
    t = rng.uniform(0, 10, n)
    x = 5 + t + rng.standard_t(2, n)
    g = rng.choice(["a", "b", "c", "none", "flat"], n).astype(object)
    g[:2] = "tiny"
    x[g == "flat"] = 7
    x[rng.choice(n, 12, replace=False)] = [NAN, INF, -INF, 999] * 3
    frame = pl.DataFrame(
        {
            "id": range(n),
            "g": [None if key == "none" else key for key in g],
            "t": t,
            "x": x,
            "y": (10 + rng.standard_t(2, n) * 3).astype(np.int32),
        }
    )
    gap = pl.col("id") % 37
    return frame.with_columns(
        pl.when(gap != i).then(name).alias(name) for i, name in enumerate("txy")
    )


def noisy_line(seed, n, p=1, bad=0.1):
    """X and y = 1 + 2 x1 + 3 x2 + ... with unit noise, and a share `bad` shifted far in y."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    y = 1 + X @ np.arange(2, p + 2) + rng.normal(size=n)
    y[rng.choice(n, int(bad * n), replace=False)] += rng.uniform(15, 40, int(bad * n))
    return X, y


def beta(line):
    """The intercept, then the slopes."""
    return np.array([line.intercept, *line.coef])


def python(code, **environment):
    """Run code in a new interpreter that can import the tests, and give what it prints."""
    done = subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | environment,
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
