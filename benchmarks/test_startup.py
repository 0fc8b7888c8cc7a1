"""The cost of starting, and the sizes from which the kernels repay it."""

import timeit
from dataclasses import asdict, replace
from functools import partial
from itertools import pairwise

import pytest

import polars_outliers as po
from benchmarks import probes
from benchmarks.data import TOY, Shape, size
from benchmarks.fresh import run_code, run_probe
from benchmarks.peers.fences import ENGINES, assert_same_flags
from benchmarks.table import ONE_SHOT_MILLIONS

REPEATS = size(5, toy=1)
BACKENDS = ("numba", "polars")
SHAPES = {"grouped": Shape(), "ungrouped": Shape(width=1, groups=0)}
# In values: rows x columns.
WARM_SIZES = [8_000, 32_000, 128_000, 512_000, 2_048_000, 8_192_000]
COLD_SIZES = [4_000_000, 16_000_000, 64_000_000]


def seconds_in_new_process(setup, code, check, **environment):
    lines = [
        f"import sys, time, polars as pl; {setup}",
        f"start = time.perf_counter(); import polars_outliers as po; {code}",
        f"print(time.perf_counter() - start); assert {check}",
    ]
    return run_code("\n".join(lines), **environment)


def test_import(row):
    once = partial(seconds_in_new_process, "", "", "'llvmlite' not in sys.modules")
    row.once(lambda: {"seconds added": min(once() for _ in range(REPEATS))})


def test_small_job(row):
    once = partial(
        seconds_in_new_process,
        "frame = pl.DataFrame({'key': [0, 1] * 500, 'x': [*range(999), 5000]})",
        "flagged = po.flag(frame, by='key')",
        "flagged['x_outlier'].sum() == 1 and 'llvmlite' not in sys.modules",
    )
    row.once(lambda: {"seconds": min(once() for _ in range(REPEATS))})


# Both print the number of outliers in 8 columns of a file, by its key.
OUR_SCRIPT = """
import polars as pl, polars_outliers as po
flagged = po.flag(pl.read_parquet({path!r}), by="key")
print(flagged.select(pl.sum_horizontal(pl.col("^.*_outlier$").sum())).item())
"""
SCRIPT_BY_HAND = """
import polars as pl
frame = pl.read_parquet({path!r})
names, own = frame.columns[1:], pl.element()
quartiles = pl.struct(a=own.quantile(0.25, "linear"), b=own.quantile(0.75, "linear"))
table = frame.lazy().group_by("key").agg(pl.col(n).implode().list.agg(quartiles) for n in names)
fences = {{}}
for name in names:
    a, b = map(pl.col(name).struct.field, "ab")
    fences |= {{name + "_lower": a - 1.5 * (b - a), name + "_upper": b + 1.5 * (b - a)}}
rows = frame.lazy().join(table.select("key", **fences), "key", "left", maintain_order="left")
flags = {{n + "_outlier": ~pl.col(n).is_between(n + "_lower", n + "_upper") for n in names}}
flagged = rows.select(*frame.columns, **flags).collect(engine={engine!r})
print(flagged.select(pl.sum_horizontal(pl.col("^.*_outlier$").sum())).item())
"""


@pytest.mark.parametrize("millions", ONE_SHOT_MILLIONS)
def test_one_shot(row, scratch, millions):
    shape, path = Shape(rows=millions * 125_000), str(scratch / "one_shot.parquet")
    shape.frame().select("key", *shape.columns).write_parquet(path, compression="lz4")
    # An installed package has its bytecode on disk, as Polars has.
    run = partial(run_code, PYTHONDONTWRITEBYTECODE="")
    by_hand = {
        f"by hand ({engine})": partial(run, SCRIPT_BY_HAND.format(path=path, engine=engine))
        for engine in ENGINES[: size(2, toy=1)]
    }

    def same(ours, theirs):
        assert ours == theirs

    row.race(partial(run, OUR_SCRIPT.format(path=path)), by_hand, same=same, fewest=2)


def first_call(name):
    """Give the code that prepares a call, the call, and a check of its answer."""
    if name == "flag":
        frame = "frame = pl.select(key=pl.int_range(10**6) % 10, x=pl.int_range(10**6) % 999)"
        call = "flagged = po.flag(frame, 'x', by='key', backend='numba')"
        return frame, call, "not flagged['x_outlier'].any()"
    data = "import numpy as np; x, noise = np.random.default_rng(0).normal(size=(2, 1000))"
    return data, f"fit = po.{name}(x, 2 * x + noise)", "abs(fit.coef[0] - 2) < 0.2"


@pytest.mark.parametrize("name", ["flag", "trim_fit", "robust_fit"])
def test_first_call(row, name, tmp_path):
    once = partial(seconds_in_new_process, *first_call(name), NUMBA_CACHE_DIR=str(tmp_path))
    row.once(lambda: {"seconds uncached": once(), "seconds cached": min(once(), once())})
    assert any(tmp_path.rglob("*.kernel")), "the cache is elsewhere, so nothing was compiled"


def crossover(times):
    """Give each time, and the size beyond which the kernel stays ahead, if it gets ahead.

    Between two measured sizes, both times are taken to grow in a straight line.
    """
    figures = {
        f"{backend} ms at {values:,}": 1000 * seconds
        for values, pair in times.items()
        for backend, seconds in zip(BACKENDS, pair, strict=True)
    }
    lags = [(values, kernel - native) for values, (kernel, native) in times.items()]
    if lags[-1][1] > 0:
        return figures | {"behind at": lags[-1][0]}
    for (small, lag), (large, lead) in reversed(list(pairwise(lags))):
        if lag > 0:
            between = small + (large - small) * lag / (lag - lead)
            return figures | {"crossover": float(f"{between:.2g}")}
    return figures | {"ahead at": lags[0][0]}


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_crossover_warm(row, shape):
    def times(values):
        frame = replace(shape, rows=values // shape.width).frame()
        calls = [partial(po.flag, frame, by=shape.by, backend=backend) for backend in BACKENDS]
        assert_same_flags(*(call() for call in calls))
        return [min(timeit.repeat(call, number=1, repeat=REPEATS)) for call in calls]

    row.once(lambda: crossover({values: times(values) for values in WARM_SIZES}))


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_crossover_cold(row, shape):
    def times(values):
        sized = replace(shape, rows=values // shape.width)
        # This fills the cache on disk, so that the new process loads and doesn't compile.
        po.flag(sized.frame(), by=shape.by, backend="numba")
        (kernel, ours), (native, theirs) = (
            run_probe(probes.first_flag, asdict(sized), backend) for backend in BACKENDS
        )
        assert ours == theirs
        return kernel, native

    sizes = COLD_SIZES[:2] if TOY else COLD_SIZES
    row.once(lambda: crossover({values: times(values) for values in sizes}))
