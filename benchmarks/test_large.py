"""Tables on disk: 4 Float64 columns in 1,000 groups. At full size these need 8 GB of space."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import cycle, islice

import numpy as np
import polars as pl
import pytest
from distributed import Client, LocalCluster
from polars.testing import assert_frame_equal

import polars_outliers as po
from benchmarks import probes
from benchmarks.data import measurements, read_frame, size
from benchmarks.fresh import needs_linux, run_probe
from benchmarks.peers.fences import ENGINES
from benchmarks.probes import COLUMNS

MILLIONS_PER_FILE = 5
ROWS_PER_FILE = size(MILLIONS_PER_FILE * 1_000_000)


@pytest.fixture(scope="session")
def files(scratch):
    """Give the paths that hold so many millions of rows. Beyond ten, the files repeat."""

    def path_of(seed):
        path = scratch / f"{seed}.parquet"
        if not path.exists():
            rng = np.random.default_rng(seed)
            key = rng.integers(0, size(1000, toy=20), ROWS_PER_FILE)
            values = {name: measurements(rng, ROWS_PER_FILE) for name in COLUMNS}
            pl.DataFrame({"key": key} | values).write_parquet(path)
        return str(path)

    def paths(millions):
        with ThreadPoolExecutor(2) as pool:
            distinct = list(pool.map(path_of, range(min(millions // MILLIONS_PER_FILE, 10))))
        return list(islice(cycle(distinct), millions // MILLIONS_PER_FILE))

    return paths


@pytest.fixture
def outputs(scratch):
    """Paths for a model and for cleaned rows."""
    paths = scratch / "model.parquet", scratch / "cleaned.parquet"
    yield list(map(str, paths))
    for path in paths:
        path.unlink(missing_ok=True)


def exact_quartiles(scan, engine="auto"):
    values = pl.col(COLUMNS)
    finite = scan.select("key", pl.when(values.is_finite()).then(values))
    both = [values.quantile(q / 4, "linear").name.suffix(f" q{q}") for q in (1, 3)]
    return finite.group_by("key").agg(both).collect(engine=engine)


def assert_same_quartiles(model, exact):
    fences = model.fences.filter(pl.col("key").is_in(exact["key"].to_list()))
    for name in COLUMNS:
        ours = fences.filter(column=name).select("key", "q1", "q3")
        theirs = exact.select("key", q1=f"{name} q1", q3=f"{name} q3").sort("key")
        assert_frame_equal(ours, theirs, rel_tol=1e-14, abs_tol=0)


def assert_cleaned(paths, model_path, output):
    """Check one group in full, which fits in memory at any size."""
    model = po.load(model_path)
    group = pl.scan_parquet(paths).filter(key=7).collect()
    assert_same_quartiles(model, exact_quartiles(group.lazy()))
    expected = po.clean(group, COLUMNS, action="drop", backend="polars")
    assert_frame_equal(pl.scan_parquet(output).filter(key=7).collect(), expected)


@needs_linux
def test_bounded_memory(row, files, outputs):
    def measure():
        figures = {}
        for millions in (20, 200):
            found = run_probe(probes.fit_and_clean, files(millions), *outputs)
            names = ("seconds to fit", "seconds to clean", "MiB at")
            figures |= {f"{n} {millions}M": value for n, value in zip(names, found, strict=True)}
            assert_cleaned(files(millions), *outputs)
        low, high = sorted([figures["MiB at 20M"], figures["MiB at 200M"]])
        return figures | {"percent apart": 100 * (high / low - 1)}

    row.once(measure)


def test_bounded_speed(row, files):
    scan = pl.scan_parquet(files(50))
    row.race(
        lambda: po.fit(scan, by="key", memory=probes.BUDGET),
        {f"Polars ({engine})": partial(exact_quartiles, scan, engine) for engine in ENGINES},
        same=assert_same_quartiles,
        read=lambda: read_frame(scan),
    )


@needs_linux
def test_apply_to_scan(row, files, outputs):
    po.fit(pl.read_parquet(files(5)), COLUMNS, by="key").save(outputs[0])

    def measure():
        seconds, peak = run_probe(probes.clean, files(50), *outputs)
        return {"seconds": seconds, "MiB": peak}

    row.once(measure)
    group = pl.scan_parquet(files(50)).filter(key=7).collect()
    expected = po.load(outputs[0]).clean(group, action="drop")
    assert len(expected) < len(group)
    assert_frame_equal(pl.scan_parquet(outputs[1]).filter(key=7).collect(), expected)


def test_dask(row, files):
    with ExitStack() as stack:

        def fit_on(workers):
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                env={"POLARS_MAX_THREADS": "1"},
            )
            client = stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))
            assert set(client.run(pl.thread_pool_size).values()) == {1}
            fit = partial(po.dask.fit, client, columns=COLUMNS, by="key")
            fit(files(10))  # The workers load the kernels before the clock starts.
            return partial(fit, files(50))

        model = row.race(
            fit_on(2),
            variants={"one worker": fit_on(1)},
            same=lambda two, one: assert_frame_equal(two.fences, one.fences, check_exact=True),
            read=lambda: read_frame(pl.scan_parquet(files(50))),
        )
    assert_same_quartiles(model, exact_quartiles(pl.scan_parquet(files(50)).filter(key=7)))
